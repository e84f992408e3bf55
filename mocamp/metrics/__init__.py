"""ROUGE, BLEU, chrF and BERTScore on strings. Nothing here imports torch until BERTScore is asked for."""

from collections.abc import Sequence

from mocamp.errors import InputError
from mocamp.metrics.base import Metric, MetricOptions
from mocamp.metrics.language import detect_language

METRICS = ("bleu", "chrf", "rouge", "bertscore")


def build_metric(name: str, references: Sequence[str], options: MetricOptions | None = None) -> Metric:
    """One of `METRICS`, or `module:function`. The references decide the tokenizer unless the options do."""
    options = options or MetricOptions()
    language = options.language or detect_language(references)
    if name in ("bleu", "chrf"):
        from mocamp.metrics.sacre import Bleu, Chrf

        return Bleu(language, options.tokenize) if name == "bleu" else Chrf()
    if name == "rouge":
        from mocamp.metrics.rouge import Rouge

        return Rouge(language)
    if name == "bertscore":
        from mocamp.metrics.bertscore import BertScore

        return BertScore(language, options)
    if ":" in name:
        from mocamp.metrics.custom import Custom

        return Custom(name)
    raise InputError(f"{name} is not a metric; choose {', '.join(METRICS)} or your own module:function")
