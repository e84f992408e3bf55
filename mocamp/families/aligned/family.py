"""The alignment model, as a family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.aligned.alignments import Decoded, Guesser, decode, hypotheses
from mocamp.families.aligned.graph import compile_pass
from mocamp.families.aligned.loss import candidate_log_likelihoods, target_losses
from mocamp.families.aligned.network import Aligned
from mocamp.families.aligned.runtime import CompiledModel
from mocamp.families.aligned.search import as_candidates, guess
from mocamp.families.aligned.shortlist import learn_shortlist
from mocamp.families.aligned.slots import learn_slots
from mocamp.families.base import (
    BITS,
    LARGE_DATA,
    Ability,
    Architecture,
    Batch,
    Family,
    Likelihood,
    Mean,
    OnnxExport,
    Scored,
)
from mocamp.families.candidates import Candidates, Request, unpadded
from mocamp.families.corpus import Corpus
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.settings import setting
from mocamp.symbols import PAD


@dataclass(frozen=True, kw_only=True)
class AlignedOptions:
    # fmt: off
    glance: float = setting(
        0.2, "in training, show this many slots for each wrong one", within=(0, 1), fairseq="aligned_glance")
    refine: float = setting(
        0.0, "the share of training targets that practise a later pass", within=(0, 1), fairseq="aligned_refine")
    overlap: bool = setting(
        False, "train on expected bigram overlap, to finish a trained model", fairseq="aligned_overlap")
    # fmt: on


SMALL_DATA = {"lr": [5e-3], "warmup_updates": 200, "max_tokens": 2048, "max_update": 6000, "weight_decay": 0.03}


def _large(*, width: int, hidden: int, heads: int) -> Architecture:
    return Architecture(
        width=width, hidden=hidden, encoder_layers=6, decoder_layers=2, heads=heads, dropout=0.1, training=LARGE_DATA
    )


class AlignedFamily(Family):
    name = "aligned"
    description = "an alignment model"
    network_class = Aligned
    task = "cmlm"
    architectures: ClassVar[Mapping[str, Architecture]] = {
        "aligned_tiny": Architecture(
            width=128, hidden=256, encoder_layers=4, decoder_layers=2, heads=4, dropout=0.0, training=SMALL_DATA
        ),
        "aligned_base": _large(width=512, hidden=2048, heads=8),
        "aligned_big": _large(width=1024, hidden=4096, heads=16),
    }
    options_class = AlignedOptions
    decoding_settings = ("passes", "fast", "blank_penalty")
    decoding_defaults: ClassVar[Mapping[str, Any]] = {"passes": 1}
    validated_settings: ClassVar[Mapping[str, float]] = {"blank_penalty": 0.5}
    logged = ("nll_loss", "unfit")
    abilities = frozenset({Ability.TRACE, Ability.CHANGE_DEPTH, Ability.EXPORT_ONNX})

    def training_defaults(self, arch: str, *, fine_tuning: bool) -> Mapping[str, Any]:
        return {**self.architectures[arch].training, "label_smoothing": 0.02, "best_checkpoint_metric": "bleu"}

    def learn_from(self, network: Aligned, corpus: Corpus) -> None:
        learn_slots(network, corpus)
        learn_shortlist(network.shortlist, corpus)

    def likelihood(self, network: Aligned, batch: Batch) -> Likelihood:
        losses = target_losses(network, network.read(batch.source), batch)
        tokens = int(losses.tokens.sum())
        logged = {"unfit": Mean(100 * (losses.tokens == 0).sum(), len(batch.source))}
        if losses.nll is not None:
            logged["nll_loss"] = Mean(BITS * losses.nll.sum(), tokens)
        return Likelihood(losses.total.sum(), max(tokens, 1), logged)

    def score_candidates(self, network: Aligned, batch: Batch, candidates: Candidates) -> Scored:
        """Score a candidate by its likelihood over all alignments."""
        slots = network.read(batch.source)
        own = target_losses(network, slots, batch)
        reference_loss = (own.total / own.tokens.clamp(min=1)).sum()
        lengths = (candidates.tokens != PAD).sum(2)
        if not candidates.tokens.numel():
            return Scored(reference_loss, torch.zeros_like(candidates.log_probs), lengths)
        log_likelihoods = candidate_log_likelihoods(network, slots, batch.source, candidates.tokens)
        return Scored(reference_loss, log_likelihoods[:, :, None], lengths)

    def for_decoding(self, network: Aligned, *, fast: bool, long_lived: bool) -> Aligned:
        twin: Aligned = super().for_decoding(network, fast=fast, long_lived=long_lived)
        if fast and network.device.type == "cpu":
            twin.compiled = cache(lambda: CompiledModel(compile_pass(network), network.slots_a_token))
        return twin

    def search(self, networks: Sequence[Aligned], source: Tensor, decoding: Decoding, request: Request) -> Candidates:
        return as_candidates(_decode(networks, unpadded(source), decoding), request, source.device)

    def search_rows(
        self, networks: Sequence[Aligned], rows: Sequence[Row], decoding: Decoding, request: Request
    ) -> list[list[Hypothesis]]:
        results = _decode(networks, rows, decoding)
        return [hypotheses(result, nbest=request.nbest, keep_history=request.keep_history) for result in results]

    def export_onnx(self, network: Aligned, decoding: Decoding) -> OnnxExport:
        settings = {
            "slots": network.slots_a_token,
            "passes": decoding.passes,
            "blank_penalty": _blank_penalty([network], decoding),
        }
        return OnnxExport(compile_pass(network), settings, CompiledModel.__module__)


def _decode(networks: Sequence[Aligned], rows: Sequence[Row], decoding: Decoding) -> list[Decoded]:
    """Decode in ONNX Runtime if there is one network and it can be compiled, and otherwise in PyTorch."""
    first = networks[0]
    if any(network.slots_a_token != first.slots_a_token for network in networks):
        raise InputError("the alignment models of an ensemble must have the same number of slots for a source token")
    guesser: Guesser = partial(guess, networks)
    if len(networks) == 1 and first.compiled is not None:
        guesser = partial(first.compiled().guess, threads=torch.get_num_threads())
    return decode(guesser, rows, passes=decoding.passes, blank_penalty=_blank_penalty(networks, decoding))


def _blank_penalty(networks: Sequence[Aligned], decoding: Decoding) -> float:
    """Take the user's penalty, or else the mean of those that validation chose."""
    if decoding.blank_penalty is not None:
        return decoding.blank_penalty
    return sum(network.blank_penalty.value for network in networks) / len(networks)
