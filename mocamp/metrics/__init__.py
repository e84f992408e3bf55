"""ROUGE, BLEU, chrF, BERTScore and COMET on strings. Only the last two import torch."""

from collections.abc import Sequence

from mocamp.errors import InputError
from mocamp.metrics.base import Metric, MetricOptions
from mocamp.metrics.custom import Custom
from mocamp.metrics.language import detect_language, language_of_tag

METRICS = ("bleu", "chrf", "rouge", "bertscore", "comet")


def reads_source(name: str) -> bool:
    """Say whether the metric called `name` must be given the sources. No model is loaded to find out."""
    return Custom(name).reads_source if ":" in name else name == "comet"


def build_metric(name: str, references: Sequence[str], options: MetricOptions | None = None) -> Metric:
    """Make the metric called `name`, which is one of `METRICS` or `module:function`.

    The language decides how words are split. It is judged from the references, unless the options give it.
    """
    options = options or MetricOptions()
    language = language_of_tag(options.language) if options.language else detect_language(references)
    if name == "bleu":
        from mocamp.metrics.sacre import Bleu

        return Bleu(language, options)
    if name == "chrf":
        from mocamp.metrics.sacre import Chrf

        return Chrf()
    if name == "rouge":
        from mocamp.metrics.rouge import Rouge

        return Rouge(language)
    if name == "bertscore":
        from mocamp.metrics.bertscore import BertScore

        return BertScore(language, options)
    if name == "comet":
        from mocamp.metrics.comet import Comet

        return Comet(options)
    if ":" in name:
        return Custom(name)
    raise InputError(f"{name} is not a metric; choose {', '.join(METRICS)} or your own module:function")
