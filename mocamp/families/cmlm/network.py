"""Conditional masked language models: ours, stock fairseq's, and the official Mask-Predict models."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mocamp.families.cmlm.habits import Habits
from mocamp.nn.attention import Memory, Source
from mocamp.nn.config import TransformerConfig
from mocamp.nn.grid import Grid, lay_out
from mocamp.nn.primitives import SmallLinear
from mocamp.nn.transformer import Transformer
from mocamp.symbols import BOS, EOS, PAD, UNK


class MaskedModel(Transformer):
    """A Transformer whose decoder sees both ways.

    A target is `lead` beginning-of-sentence tokens, N words and an end-of-sentence. Only the words are ever masked.
    """

    is_parallel = True
    lead = 0
    stores_habits = True

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.habits = Habits(config.decoder.vocabulary, stored=self.stores_habits)

    @property
    def max_words(self) -> int:
        return self.limits[1] - 1

    @property
    def mask_vector(self) -> Tensor:
        raise NotImplementedError

    def read(self, source: Tensor, *, packed: bool = True) -> tuple[list[Memory], Tensor]:
        """Encode padded sources (B, S) into what the decoder attends to, and logits for N = 0, 1, ... (B, lengths)."""
        raise NotImplementedError

    def predict(
        self,
        tokens: Tensor,
        masked: Tensor,
        positions: Tensor,
        grid: Grid,
        by_source: Grid,
        source: Sequence[Source],
        wanted: Tensor | None = None,
    ) -> Tensor:
        """Decode packed targets (M,), and give the states (P, D) of the `masked` rows, or of the `wanted` ones."""
        vectors = self.decoder.embed_tokens(tokens).index_put_((masked,), self.mask_vector)
        wanted = masked if wanted is None else wanted
        return self.decoder(vectors, positions, grid, by_source=by_source, source=source, wanted=wanted)


class Cmlm(MaskedModel):
    """The paper's model. [MASK] and [LENGTH] are vectors outside the dictionary, so neither can be predicted."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.mask_embedding = nn.Parameter(torch.empty(config.decoder.width))
        self.length_embedding = nn.Parameter(torch.empty(config.encoder.width))
        self.length_projection = SmallLinear(config.encoder.width, self.max_words + 1)

    @property
    def mask_vector(self) -> Tensor:
        return self.mask_embedding

    def read(self, source: Tensor, *, packed: bool = True) -> tuple[list[Memory], Tensor]:
        # [LENGTH] follows the source and shares its last position, which tells it the source's length outright.
        tokens, positions, grid = lay_out(F.pad(source, (0, 1), value=EOS), packed=packed)
        last = grid.places(source.device)[1] == source.size(1)
        vectors = self.length_embedding.where(last[:, None], self.encoder.embed_tokens(tokens))
        states = self.encoder(vectors, positions - last.long(), grid)
        return self.decoder.memorize(states, grid), self.length_projection(grid.pad(states)[:, -1])

    def initialize(self, std: float | None = None) -> None:
        super().initialize(std)
        for vector in (self.mask_embedding, self.length_embedding):
            nn.init.normal_(vector, std=std or len(vector) ** -0.5)


class StockCmlm(MaskedModel):
    """fairseq's `cmlm_transformer`: both sides open with BOS, <unk> is the mask, and the length is pooled."""

    lead = 1
    stores_habits = False  # stock fairseq would refuse a checkpoint that had them
    LENGTH_CLASSES = 256  # they count BOS and EOS

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.decoder.embed_length = SmallLinear(config.encoder.width, self.LENGTH_CLASSES, bias=False)

    @property
    def limits(self) -> tuple[int, int]:
        source, target = super().limits
        return source - 1, min(target, self.LENGTH_CLASSES - 1) - 1

    @property
    def mask_vector(self) -> Tensor:
        return self.decoder.embed_tokens.weight[UNK]

    def read(self, source: Tensor, *, packed: bool = True) -> tuple[list[Memory], Tensor]:
        source = F.pad(source, (1, 0), value=BOS)
        tokens, positions, grid = lay_out(source, packed=packed)
        states, real = self.encoder(self.encoder.embed_tokens(tokens), positions, grid), (source != PAD)[:, :, None]
        pooled = (grid.pad(states) * real / real.sum(1, keepdim=True)).sum(1)
        logits = self.decoder.get_submodule("embed_length")(pooled)
        return self.decoder.memorize(states, grid), logits[:, 2 : self.max_words + 3]


class OfficialCmlm(MaskedModel):
    """The network of the paper's published models. [LENGTH] opens the source, and the decoder does not see it.

    One table scores the lengths, which count EOS. No target has length 0, so that row is the vector of [LENGTH].
    """

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.mask_embedding = nn.Parameter(torch.empty(config.decoder.width))
        self.length_projection = SmallLinear(config.encoder.width, config.decoder.max_positions, bias=False)

    @property
    def limits(self) -> tuple[int, int]:
        source, target = super().limits
        return source, target - 1

    @property
    def mask_vector(self) -> Tensor:
        return self.mask_embedding

    def read(self, source: Tensor, *, packed: bool = True) -> tuple[list[Memory], Tensor]:
        tokens, positions, grid = lay_out(F.pad(source, (1, 0), value=BOS), packed=packed)
        first = grid.places(source.device)[1] == 0
        vectors = self.length_projection.weight[0].where(first[:, None], self.encoder.embed_tokens(tokens))
        # The words keep their positions, which leaves [LENGTH] with the empty vector of padding's position.
        states = grid.pad(self.encoder(vectors, positions - 1, grid))
        words = Grid.over(source != PAD, packed=packed)
        return self.decoder.memorize(words.pack(states[:, 1:]), words), self.length_projection(states[:, 0])[:, 1:]

    def initialize(self, std: float | None = None) -> None:
        super().initialize(std)
        nn.init.normal_(self.mask_embedding, std=std or len(self.mask_embedding) ** -0.5)
