"""Decoded validation: the same search, text and metric as `mocamp generate` and `mocamp score`."""

import json
import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from fairseq.data import data_utils, encoders
from fairseq.logging import metrics

from mocamp.decoding import Decoding
from mocamp.formats.folder import Folder
from mocamp.formats.text import one_line, read_texts
from mocamp.metrics import METRICS, Metric, MetricOptions, build_metric
from mocamp.metrics.base import ROUGE_KINDS
from mocamp.nn.transformer import Transformer
from mocamp.plugin.criterion import Logs, total
from mocamp.search import search
from mocamp.symbols import EOS

logger = logging.getLogger(__name__)


def metric_for(score: str) -> str | None:
    """The metric that logs this score, if any does."""
    return "rouge" if score in ROUGE_KINDS else score if score in METRICS else None


class Validator:
    def __init__(
        self, cfg: Any, folder: Folder, datasets: Mapping[str, Any], names: Sequence[str], options: MetricOptions
    ) -> None:
        self.cfg, self.folder, self.datasets, self.names, self.options = cfg, folder, datasets, names, options
        detok_arguments = json.loads(cfg.eval_bleu_detok_args)
        self.detokenizer = encoders.build_tokenizer(Namespace(tokenizer=cfg.eval_bleu_detok, **detok_arguments))
        self._references: dict[str, list[str]] = {}
        self._metrics: list[Metric] = []

    def text(self, ids: Sequence[int]) -> str:
        tokenizer = self.folder.target
        if self.cfg.eval_bleu_remove_bpe and tokenizer.file is None:
            pieces = " ".join(tokenizer.symbols[index] for index in ids if index > EOS)
            text = data_utils.post_process(pieces, self.cfg.eval_bleu_remove_bpe)
        else:
            text = tokenizer.decode(ids)
        return str(self.detokenizer.decode(text))

    def references(self, split: str) -> list[str]:
        """The untouched text if the folder has it, and otherwise the targets, detokenized."""
        if split not in self._references:
            targets, raw = self.datasets[split].tgt, self.folder.raw(split)
            texts = list(read_texts(raw, "target")) if raw.exists() else []
            if len(texts) != len(targets):
                texts = [self.text(targets[index].tolist()) for index in range(len(targets))]
            self._references[split] = texts
        return self._references[split]

    def metrics(self, split: str) -> list[Metric]:
        """The first split that is asked for decides their language."""
        if not self._metrics:
            self._metrics = [build_metric(name, self.references(split), self.options) for name in self.names]
        return self._metrics

    def statistics(self, network: Transformer, sample: Mapping[str, Any], decoding: Decoding) -> dict[str, float]:
        """A batch's summed statistics, under keys that fairseq adds up across workers and does not print."""
        source, split = sample["net_input"]["src_tokens"], sample["split"]
        best = search([network], source, decoding).tokens[:, 0]
        outputs = best * (source > EOS).any(1, keepdim=True)  # blank stays so
        texts = [one_line(self.text(ids)) for ids in outputs.tolist()]
        references = [self.references(split)[index] for index in sample["id"].tolist()]
        if self.cfg.eval_bleu_print_samples:
            logger.info(f"example hypothesis: {texts[0]}")
            logger.info(f"example reference: {references[0]}")
        sums = {}
        for metric in self.metrics(split):
            rows = [metric.statistics([text], [other])[0] for text, other in zip(texts, references, strict=True)]
            sums.update(
                {f"_{metric.name}_{index}": sum(column) for index, column in enumerate(zip(*rows, strict=True))}
            )
        return sums

    def scores(self, sums: Mapping[str, float]) -> dict[str, float]:
        scores = {}
        for metric in self._metrics:
            totals = [value for key, value in sums.items() if key.startswith(f"_{metric.name}_")]
            scores.update({name: round(score, 2) for name, score in metric.summary(totals).items()})
        return scores

    def log(self, logs: Logs) -> None:
        """Add a batch's statistics to fairseq's meters, which derive the corpus scores from their sums."""
        keys = [key for key in (logs[0] if logs else ()) if key.startswith("_")]
        for key in keys:
            metrics.log_scalar(key, total(logs, key))
        for name in self.scores(dict.fromkeys(keys, 1)) if keys else ():
            metrics.log_derived(name, partial(self._derive, keys, name))

    def _derive(self, keys: Sequence[str], name: str, meters: Any) -> float:
        return self.scores({key: meters[key].sum for key in keys})[name]
