"""Decoded validation: the same search, text and metric as `mocamp generate` and `mocamp score`."""

import hashlib
import json
import logging
import math
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any, Literal

from fairseq import utils
from fairseq.data import data_utils, encoders
from fairseq.logging import metrics

from mocamp.decoding import SETTINGS, Decoding
from mocamp.families.ensemble import Ensemble
from mocamp.families.registry import family_of
from mocamp.formats.folder import SETTINGS_FILE, Folder
from mocamp.formats.text import one_line, read_texts
from mocamp.metrics import METRICS, Metric, MetricOptions, build_metric, reads_source
from mocamp.metrics.base import ROUGE_KINDS, Comparison
from mocamp.nn.transformer import Transformer
from mocamp.plugin.criterion import Logs, total
from mocamp.plugin.ranks import own_share, summed_over_ranks
from mocamp.symbols import is_word

logger = logging.getLogger(__name__)

Side = Literal["source", "target"]


def metric_for(score: str) -> str | None:
    """Name the metric that logs this score, if any does."""
    return "rouge" if score in ROUGE_KINDS else score if score in METRICS else None


def climb(score: Callable[[float], float], value: float, step: float, within: tuple[float, float]) -> float:
    """Step a value up or down for as long as its score rises."""
    score = cache(score)
    while True:
        neighbours = [other for other in (value - step, value + step) if within[0] <= other <= within[1]]
        best = max([value, *neighbours], key=score)
        if best == value:
            return value
        value = best


class Validator:
    """Scores a model's outputs on the validation splits, by the named metrics."""

    def __init__(
        self,
        cfg: Any,
        folder: Folder,
        datasets: Mapping[str, Any],
        decoding: Decoding,
        names: Sequence[str],
        options: MetricOptions,
    ) -> None:
        self.cfg, self.folder, self.datasets = cfg, folder, datasets
        self.decoding, self.names, self.options = decoding, names, options
        detok_arguments = json.loads(cfg.eval_bleu_detok_args)
        self.detokenizer = encoders.build_tokenizer(Namespace(tokenizer=cfg.eval_bleu_detok, **detok_arguments))
        self.reads_sources = any(map(reads_source, names))
        self._texts: dict[tuple[str, Side], dict[int, str]] = {}
        self._metrics: list[Metric] = []

    @property
    def first_split(self) -> str:
        """Name the split whose score counts."""
        return str(self.cfg.valid_subset.split(",")[0])

    def text(self, ids: Sequence[int], side: Side = "target") -> str:
        """Turn ids into the text that a metric reads."""
        tokenizer = self.folder.source if side == "source" else self.folder.target
        if self.cfg.eval_bleu_remove_bpe and not tokenizer.reads_raw_text:
            pieces = " ".join(tokenizer.symbols[index] for index in ids if is_word(index))
            text = data_utils.post_process(pieces, self.cfg.eval_bleu_remove_bpe)
        else:
            text = tokenizer.decode(ids)
        return str(self.detokenizer.decode(text))

    def texts(self, split: str, side: Side) -> dict[int, str]:
        """Give one side of the pairs that are validated, by their ids."""
        if (split, side) not in self._texts:
            self._texts[split, side] = self._read_texts(split, side)
        return self._texts[split, side]

    def _read_texts(self, split: str, side: Side) -> dict[int, str]:
        """Read the untouched text if the folder has it, and otherwise detokenize the ids."""
        pairs, raw = self.datasets[split], self.folder.raw(split)
        is_ours = raw.exists() and (self.folder.path / SETTINGS_FILE).exists()
        opposite = "target" if side == "source" else "source"
        untouched = list(read_texts(raw, opposite if self.folder.reversed else side)) if is_ours else []
        if len(untouched) == len(pairs):
            return {index: untouched[index] for index in pairs.rows_in_use.tolist()}
        rows = pairs.src if side == "source" else pairs.tgt
        return {index: self.text(rows[index].tolist(), side) for index in pairs.rows_in_use.tolist()}

    def references(self, split: str) -> list[str]:
        return list(self.texts(split, "target").values())

    def prepare(self) -> None:
        """Read the texts and build the metrics, so that one that cannot work stops a run before it trains.

        Call it outside a validation, since a lazy dataset shares its file with the loader's workers.
        """
        for split in self.cfg.valid_subset.split(","):
            if self.names and split in self.datasets:
                self.metrics(split)
                self.texts(split, "target")
                if self.reads_sources:
                    self.texts(split, "source")

    def metrics(self, split: str) -> list[Metric]:
        """Build the metrics. The first split that is asked for decides their language."""
        if not self._metrics:
            self._metrics = [build_metric(name, self.references(split), self.options) for name in self.names]
        return self._metrics

    def signature(self) -> str:
        """Hash the references, decoding settings and optional tools that the first split's score depends on."""
        changed = {name: value for name, value in asdict(self.decoding).items() if value != SETTINGS[name].default}
        tools = [metric.optional_tool for metric in self.metrics(self.first_split) if metric.optional_tool]
        return hashlib.sha256(json.dumps([self.references(self.first_split), changed, *tools]).encode()).hexdigest()

    def _comparison(self, split: str, index: int, output: str) -> Comparison:
        source = self.texts(split, "source")[index] if self.reads_sources else ""
        return Comparison([output], [self.texts(split, "target")[index]], source)

    def statistics(self, ensemble: Ensemble, sample: Mapping[str, Any], decoding: Decoding) -> dict[str, float]:
        """Sum a batch's statistics, under keys that fairseq adds up across workers and does not print."""
        source, split = sample["net_input"]["src_tokens"], sample["split"]
        outputs = ensemble.search(source, decoding).tokens[:, 0].tolist()
        has_text = is_word(source).any(1).tolist()  # an empty source gets an empty output
        texts = [one_line(self.text(ids if wanted else [])) for ids, wanted in zip(outputs, has_text, strict=True)]
        batch = [self._comparison(split, index, text) for index, text in zip(sample["id"].tolist(), texts, strict=True)]
        if self.cfg.eval_bleu_print_samples:
            logger.info(f"example hypothesis: {texts[0]}")
            logger.info(f"example reference: {batch[0].references[0]}")
        sums = {}
        for metric in self.metrics(split):
            rows = [row for (row,) in metric.statistics(batch)]
            sums.update(
                {f"_{metric.name}_{index}": sum(column) for index, column in enumerate(zip(*rows, strict=True))}
            )
        return sums

    def measure(self, network: Transformer, decoding: Decoding | None = None) -> float:
        """Score a network on the first split. The ranks share validation's batches, so each must call this."""
        pairs, ensemble, sums = self.datasets[self.first_split], Ensemble([network]), Counter[str]()
        first_metric = self.metrics(self.first_split)[0]
        batches = pairs.batch_by_size(pairs.ordered_indices(), self.cfg.max_tokens_valid, self.cfg.batch_size_valid)
        for batch in own_share(batches):
            sample = utils.apply_to_sample(lambda x: x.to(network.device), pairs.collater([pairs[i] for i in batch]))
            sums.update(self.statistics(ensemble, sample, decoding or self.decoding))
        scores = self.scores(summed_over_ranks(sums))
        return scores.get(self.cfg.best_checkpoint_metric, scores[first_metric.name])

    def choose_settings(self, network: Transformer) -> None:
        """Choose the decoding settings that the family leaves to validation, and store them in the network."""
        for name, step in family_of(network).validated_settings.items():
            if getattr(self.decoding, name) is None:
                stored: Any = network.get_submodule(name)
                score = partial(self._measure_with, network, name)
                stored.value = climb(score, stored.value, step, SETTINGS[name].within or (-math.inf, math.inf))
                logger.info(f"validation chose {name} {stored.value:g}")

    def _measure_with(self, network: Transformer, name: str, value: Any) -> float:
        return self.measure(network, replace(self.decoding, **{name: value}))

    def scores(self, sums: Mapping[str, float]) -> dict[str, float]:
        """Turn summed statistics into each metric's corpus scores."""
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
