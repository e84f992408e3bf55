"""The flags that set up a metric, which `score` and `sweep` share."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from mocamp.commands.helpers.flags import add_device_flag, positive_integer
from mocamp.metrics import METRICS, MetricOptions

METRIC_NAMES = f"{', '.join(METRICS)} or module:function (default: bleu)"


def add_metric_flags(parser: ArgumentParser) -> None:
    """Add a flag for each field of `MetricOptions`."""
    parser.add_argument("--language", metavar="CODE", help="such as en, zh or ja (default: from the references)")
    parser.add_argument(
        "--tokenize", metavar="NAME", help="for BLEU: sacreBLEU's, moses or moses-compound (default: by language)"
    )
    parser.add_argument("--bertscore-model", metavar="NAME", help="(default: by language)")
    parser.add_argument(
        "--bertscore-layer", type=positive_integer, metavar="N", help="(default: tuned, for known models)"
    )
    parser.add_argument("--comet-model", metavar="NAME", help="a name or a folder (default: Unbabel/wmt22-comet-da)")
    add_device_flag(parser)


def metric_options(args: Namespace) -> MetricOptions:
    """Gather the flags that `add_metric_flags` added."""
    return MetricOptions(**{field.name: getattr(args, field.name) for field in fields(MetricOptions)})
