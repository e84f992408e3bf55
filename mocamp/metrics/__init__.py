"""ROUGE, BLEU, chrF and BERTScore on strings. Nothing here imports torch until BERTScore is asked for."""

from collections.abc import Sequence

from mocamp.errors import InputError
from mocamp.metrics.base import Metric, MetricOptions
from mocamp.metrics.language import detect_language, language_of_tag

METRICS = ("bleu", "chrf", "rouge", "bertscore")


def build_metric(name: str, references: Sequence[str], options: MetricOptions | None = None) -> Metric:
    """Make the metric called `name`, which is one of `METRICS` or `module:function`.

    The language decides how words are split. It is judged from the references, unless the options give it.
    """
    options = options or MetricOptions()
    language = language_of_tag(options.language) if options.language else detect_language(references)
    if name == "bleu":
        from mocamp.metrics.sacre import Bleu

        return Bleu(language, options.tokenize)
    if name == "chrf":
        from mocamp.metrics.sacre import Chrf

        return Chrf()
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
