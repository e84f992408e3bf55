"""The alignment model: a Transformer whose decoder fills a fixed number of slots for each source token."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mocamp.errors import InputError
from mocamp.families.aligned.alignments import HIDDEN
from mocamp.families.aligned.shortlist import Shortlist
from mocamp.nn.attention import Memory
from mocamp.nn.config import TransformerConfig
from mocamp.nn.facts import Number
from mocamp.nn.grid import Grid, lay_out
from mocamp.nn.transformer import Transformer
from mocamp.symbols import PAD

MOST_SLOTS = 8  # for a source token
_LAYER_KEY = re.compile(r"(encoder|decoder)\.layers\.(\d+)\.(.*)")


class Slots(NamedTuple):
    """The decoder's input for a batch, as M packed rows."""

    vectors: Tensor  # (M, D)
    positions: Tensor  # (M,)
    grid: Grid
    memory: list[Memory]


class Aligned(Transformer):
    """A slot starts from its source token's state and position, plus a vector for its place in that token."""

    is_parallel = True

    def __init__(self, config: TransformerConfig) -> None:
        if config.encoder.width != config.decoder.width:
            raise InputError("an alignment model needs --decoder-embed-dim to equal --encoder-embed-dim")
        super().__init__(config)
        self.slot_embedding = nn.Parameter(torch.empty(MOST_SLOTS, config.decoder.width))
        self.slots = Number(0)  # for each source token; 0 until the training data has decided it
        self.blank_penalty = Number(1.5)
        self.shortlist = Shortlist(config.encoder.vocabulary, config.decoder.vocabulary)

    @property
    def limits(self) -> tuple[int, int]:
        """The decoder numbers its slots by the source's positions, so a source must fit both stacks."""
        source, target = super().limits
        return min(source, target), target

    @property
    def slots_a_token(self) -> int:
        return int(self.slots.value) or 2

    def initialize(self, std: float | None = None) -> None:
        super().initialize(std)
        nn.init.normal_(self.slot_embedding, std=std or 0.5 * self.slot_embedding.size(1) ** -0.5)

    def read(self, source: Tensor, *, packed: bool = True) -> Slots:
        """Encode padded sources (B, S), and lay out their slots."""
        tokens, positions, grid = lay_out(source, packed=packed)
        real_slots = (source != PAD).repeat_interleave(self.slots_a_token, 1)
        return self.read_rows(tokens, positions, grid, Grid.over(real_slots, packed=packed))

    def read_rows(self, tokens: Tensor, positions: Tensor, grid: Grid, slot_grid: Grid) -> Slots:
        """Encode packed tokens (M,) at their positions (M,), and give each its slots."""
        states, count = self.encoder(self.encoder.embed_tokens(tokens), positions, grid), self.slots_a_token
        vectors = states.unsqueeze(-2) / self.decoder.scale + self.slot_embedding[:count]
        vectors = vectors.reshape(*[1] * (tokens.dim() - 1), -1, self.config.decoder.width)  # an ONNX graph has (1, M)
        slot_positions = positions[:, None].repeat(1, count).reshape(-1)
        return Slots(vectors, slot_positions, slot_grid, self.decoder.memorize(states, grid))

    def predict(self, slots: Slots, shown: Tensor | None = None) -> Tensor:
        """Compute the slots' states (M, D). `shown` (M,) holds the tokens that are known, and `HIDDEN` elsewhere."""
        vectors = slots.vectors
        if shown is not None:
            vectors = vectors + self.decoder.embed_tokens(shown).masked_fill((shown == HIDDEN)[:, None], 0)
        return self.decoder(vectors, slots.positions, slots.grid, source=slots.memory)

    def weights_from_teacher(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Take a teacher's weights, even if its stacks are deeper or shallower.

        A shallower stack takes evenly spaced layers. A deeper one adds layers that at first leave their input alone.
        """
        layers = [match.groups() for match in map(_LAYER_KEY.fullmatch, weights) if match]
        taken = {key: value for key, value in weights.items() if not _LAYER_KEY.fullmatch(key)}
        for key, drawn in self.state_dict().items():
            if match := _LAYER_KEY.fullmatch(key):
                side, index, name = match.groups()
                theirs = 1 + max(int(number) for other, number, _ in layers if other == side)
                origin = teacher_layer(int(index), getattr(self.config, side).layers, theirs)
                writes_output = name.split(".")[-2] in ("out_proj", "fc2")
                new_weight = torch.zeros_like(drawn) if writes_output else drawn
                taken[key] = weights.get(f"{side}.layers.{origin}.{name}", new_weight)
        return super().weights_from_teacher(taken)


def teacher_layer(index: int, ours: int, theirs: int) -> int:
    """Choose the teacher's layer that starts one of ours. The last layer always comes from the last."""
    if ours >= theirs:
        return index
    return theirs - 1 if ours == 1 else round(index * (theirs - 1) / (ours - 1))
