"""Our CMLM, stock fairseq's and that of the official Mask-Predict models, as families."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.base import (
    BITS,
    LARGE_DATA,
    SMALL_DATA,
    Ability,
    Architecture,
    Batch,
    Family,
    Likelihood,
    Mean,
    Scored,
)
from mocamp.families.candidates import Candidates, Request
from mocamp.families.cmlm.drafts import fill_blanks
from mocamp.families.cmlm.habits import learn_habits
from mocamp.families.cmlm.loss import target_losses
from mocamp.families.cmlm.masking import favour_more_masks
from mocamp.families.cmlm.network import Cmlm, MaskedModel, OfficialCmlm, StockCmlm
from mocamp.families.cmlm.scoring import replayed_log_probs, score_terms
from mocamp.families.cmlm.search import mask_predict
from mocamp.families.corpus import Corpus
from mocamp.families.hypothesis import Row
from mocamp.nn.transformer import Transformer
from mocamp.settings import setting
from mocamp.symbols import PAD, is_word


@dataclass(frozen=True, kw_only=True)
class CmlmOptions:
    # fmt: off
    length_score: float = setting(
        0.0, "the length's weight in ranking the length beam", within=(0, 100), fairseq="cmlm_length_score")
    length_weight: float = setting(
        1.0, "the weight of a sentence's length loss, in masked words", within=(0, 1e4), fairseq="cmlm_length_weight")
    mask_bias: float = setting(
        1.0, "in training, mask the largest of this many uniform shares", within=(1, 100), fairseq="cmlm_mask_bias")
    # fmt: on


def _large(*, width: int, hidden: int, heads: int) -> Architecture:
    return Architecture(
        width=width, hidden=hidden, encoder_layers=6, decoder_layers=6, heads=heads, dropout=0.3, training=LARGE_DATA
    )


class CmlmFamily(Family):
    name = "cmlm"
    description = "a CMLM"
    network_class: ClassVar[type[Transformer]] = Cmlm
    task = "cmlm"
    architectures: ClassVar[Mapping[str, Architecture]] = {
        "cmlm_tiny": Architecture(
            width=128, hidden=256, encoder_layers=4, decoder_layers=4, heads=4, dropout=0.1, training=SMALL_DATA
        ),
        "cmlm_small": _large(width=512, hidden=512, heads=8),
        "cmlm_base": _large(width=512, hidden=2048, heads=8),
        "cmlm_big": _large(width=1024, hidden=4096, heads=16),
    }
    options_class = CmlmOptions
    decoding_settings = ("passes", "lengths", "fast", "min_len", "max_len_a", "max_len_b")
    width_setting = "lengths"
    logged = ("nll_loss", "length_loss", "length_accuracy")
    abilities = frozenset(
        {Ability.TRACE, Ability.FOLLOW_REFERENCES, Ability.SCORE_PAIRS, Ability.FORCE_START, Ability.FILL_BLANKS}
    )
    score_settings = ()  # MoCa trains the very score that the search ranks by
    calibration_options: ClassVar[Mapping[str, Any]] = {"length_score": 1.0}

    def learn_from(self, network: MaskedModel, corpus: Corpus) -> None:
        learn_habits(network.habits, corpus)

    def likelihood(self, network: MaskedModel, batch: Batch) -> Likelihood:
        memory, length_logits = network.read(batch.source)
        losses = target_losses(
            network, memory, length_logits, batch.target, mask_noise(network, batch), batch.smoothing
        )
        loss = (losses.words + network.config.options.length_weight * losses.length).sum()
        sentences = len(batch.source)
        logged = {
            "nll_loss": Mean(BITS * losses.nll, losses.masked),
            "length_loss": Mean(BITS * losses.length.sum(), sentences),
            "length_accuracy": Mean(100 * losses.right_lengths, sentences),
        }
        return Likelihood(loss, losses.masked, logged)

    def score_candidates(self, network: MaskedModel, batch: Batch, candidates: Candidates) -> Scored:
        """Score the candidates as the search does, by running their passes again."""
        memory, length_logits = network.read(batch.source)
        own = target_losses(network, memory, length_logits, batch.target, mask_noise(network, batch), batch.smoothing)
        usual_masks = (batch.target != PAD).sum(1) / 2  # uniform masks hide (N + 1) / 2 of N words on average
        length_weight = network.config.options.length_weight
        reference_loss = ((own.words + length_weight * own.length) / usual_masks).sum()

        lengths = is_word(candidates.tokens).sum(2)
        if candidates.history is None or candidates.predicted is None:
            return Scored(reference_loss, torch.zeros_like(candidates.log_probs), lengths)
        confidences = replayed_log_probs(network, memory, candidates.history, candidates.predicted)
        length_log_probs = length_logits.float().log_softmax(1)
        terms = score_terms(confidences, lengths, length_log_probs, network.config.options.length_score)
        return Scored(reference_loss, terms, lengths)

    def search(
        self, networks: Sequence[MaskedModel], source: Tensor, decoding: Decoding, request: Request
    ) -> Candidates:
        return mask_predict(networks, source, decoding, request)

    def score_targets(
        self, networks: Sequence[MaskedModel], source: Tensor, target: Tensor, decoding: Decoding
    ) -> Candidates:
        """Run the search's passes with the targets' own words. The search never finds an empty output."""
        found = mask_predict(networks, source, decoding, Request(reference=target, force_words=True))
        return replace(found, scores=found.scores.where(is_word(target).any(1, keepdim=True), -torch.inf))

    def continue_from(
        self, networks: Sequence[MaskedModel], source: Tensor, start: Row, decoding: Decoding, request: Request
    ) -> Candidates:
        """Treat the start as a draft that ends in a blank, which may stay empty."""
        return fill_blanks(networks, source, [start, []], decoding, request, smallest_blank=0)

    def fill_blanks(
        self,
        networks: Sequence[MaskedModel],
        source: Tensor,
        parts: Sequence[Row],
        decoding: Decoding,
        request: Request,
    ) -> Candidates:
        return fill_blanks(networks, source, parts, decoding, request, smallest_blank=1)


class StockCmlmFamily(CmlmFamily):
    name = "stock_cmlm"
    description = "stock fairseq's CMLM"
    network_class = StockCmlm
    architectures: ClassVar[Mapping[str, Architecture]] = {}

    def has_architecture(self, arch: str) -> bool:
        return arch.startswith("cmlm_transformer")

    def stored_task(self) -> tuple[str, str]:
        return "translation_lev", "nat_loss"

    def check_trainable(self, arch: str) -> None:
        raise InputError(f"--arch {arch} can only be decoded; train or calibrate {', '.join(CmlmFamily.architectures)}")


class OfficialCmlmFamily(CmlmFamily):
    name = "official_cmlm"
    description = "an official Mask-Predict model"
    network_class = OfficialCmlm
    architectures: ClassVar[Mapping[str, Architecture]] = {
        "bert_transformer_seq2seq": _large(width=512, hidden=2048, heads=8)
    }


def mask_noise(network: MaskedModel, batch: Batch) -> Tensor:
    """Draw the noise that chooses each target's masks. -> (B, 1 + N)."""
    noise = batch.noise(1 + batch.target.size(1))
    return favour_more_masks(noise, network.config.options.mask_bias) if network.training else noise
