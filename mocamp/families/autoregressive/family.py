"""Stock fairseq's Transformers and BART, as a family."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.autoregressive.graph import Compiler
from mocamp.families.autoregressive.outputs import beam_search, search_rows
from mocamp.families.autoregressive.scoring import next_tokens, scored_as_outputs, token_log_probs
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
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.nn.output import smoothed_loss
from mocamp.nn.transformer import Transformer
from mocamp.symbols import PAD

STOCK_ARCHITECTURES = re.compile("transformer(_(tiny|iwslt_de_en|wmt_en_de(_big.*)?|vaswani_.*))?|bart_(base|large)")


def _preset(
    layers: int, width: int, hidden: int, *, heads: int, dropout: float, data: Mapping[str, Any]
) -> Architecture:
    return Architecture(
        width=width,
        hidden=hidden,
        encoder_layers=layers,
        decoder_layers=layers,
        heads=heads,
        dropout=dropout,
        training=data,
    )


class AutoregressiveFamily(Family):
    name = "autoregressive"
    description = "autoregressive"
    network_class = Transformer
    task = "seq2seq"
    presets: ClassVar[Mapping[str, Architecture]] = {
        "teacher_tiny": _preset(4, 128, 256, heads=4, dropout=0.2, data=SMALL_DATA),
        "teacher_small": _preset(6, 512, 1024, heads=4, dropout=0.3, data=LARGE_DATA),
        "teacher_base": _preset(6, 512, 2048, heads=8, dropout=0.1, data=LARGE_DATA),
        "teacher_big": _preset(6, 1024, 4096, heads=16, dropout=0.3, data=LARGE_DATA),
    }
    decoding_settings = (
        *("beam", "groups", "diversity", "sampling", "length_penalty", "no_repeat_ngram", "force_bos"),
        *("first_token", "early_stopping", "at_limit", "min_len", "max_len_a", "max_len_b", "fast"),
    )
    width_setting = "beam"
    logged = ("nll_loss",)
    abilities = frozenset(
        {
            Ability.SCORE_PAIRS,
            Ability.FORCE_START,
            Ability.RERANK,
            Ability.PREDICT_NEXT,
            Ability.LEND_WEIGHTS,
            Ability.WRITE_BOS,
            Ability.SEARCH_IN_INT8,
            Ability.EXPORT_CTRANSLATE2,
        }
    )
    score_settings = ("length_exponent", "position_weights")

    def has_architecture(self, arch: str) -> bool:
        return arch in self.presets or STOCK_ARCHITECTURES.fullmatch(arch) is not None

    def stored_task(self) -> tuple[str, str]:
        """Name a stock task, so that fairseq opens the checkpoint without this plugin."""
        return "translation", "cross_entropy"

    def training_defaults(self, arch: str, *, fine_tuning: bool) -> Mapping[str, Any]:
        if fine_tuning:
            return {"lr": [3e-5], "warmup_updates": 500, "max_tokens": 4096}
        if arch in self.presets:
            return self.presets[arch].training
        return {"lr": [5e-4], "warmup_updates": 4000, "max_tokens": 4096}

    def likelihood(self, network: Transformer, batch: Batch) -> Likelihood:
        picked, mean = token_log_probs(network, batch.source, batch.target[:, None])
        loss, tokens = smoothed_loss(picked, mean, batch.smoothing).sum(), int((batch.target != PAD).sum())
        return Likelihood(loss, tokens, {"nll_loss": Mean(-BITS * picked.sum(), tokens)})

    def score_candidates(self, network: Transformer, batch: Batch, candidates: Candidates) -> Scored:
        """Score each reference as one more candidate, so that it joins their prefix tree."""
        parts = (batch.target[:, None], candidates.tokens)
        width = max(part.size(2) for part in parts)
        targets = torch.cat([F.pad(part, (0, width - part.size(2)), value=PAD) for part in parts], 1)
        lengths = (targets != PAD).sum(2)
        picked, mean = token_log_probs(network, batch.source, targets)
        reference_losses = smoothed_loss(picked[:, 0], mean[:, 0], batch.smoothing).sum(1) / lengths[:, 0]
        return Scored(reference_losses.sum(), picked[:, 1:], lengths[:, 1:])

    def for_decoding(self, network: Transformer, *, fast: bool, long_lived: bool) -> Transformer:
        twin: Transformer = super().for_decoding(network, fast=fast, long_lived=long_lived)
        if network.device.type == "cpu" and network.decoder.embed_tokens.weight.dtype == torch.float32:
            twin.compiled = Compiler(network, twin, fast=fast)
        return twin

    def search_rows(
        self, networks: Sequence[Transformer], rows: Sequence[Row], decoding: Decoding, request: Request
    ) -> list[list[Hypothesis]]:
        return search_rows(networks, rows, decoding, request.nbest)

    def search(
        self, networks: Sequence[Transformer], source: Tensor, decoding: Decoding, request: Request
    ) -> Candidates:
        return beam_search(networks, source, decoding)

    def score_targets(
        self, networks: Sequence[Transformer], source: Tensor, target: Tensor, decoding: Decoding
    ) -> Candidates:
        return scored_as_outputs(networks, source, target, decoding)

    def continue_from(
        self, networks: Sequence[Transformer], source: Tensor, start: Row, decoding: Decoding, request: Request
    ) -> Candidates:
        return beam_search(networks, source, decoding, start)

    def token_log_probs(self, network: Transformer, source: Tensor, targets: Tensor) -> Tensor:
        return token_log_probs(network, source, targets)[0]

    def next_tokens(self, network: Transformer, source: Tensor, target: Tensor) -> Tensor:
        return next_tokens(network, source, target)
