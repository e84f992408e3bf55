"""`--task cmlm` and `--task seq2seq`: train a model on its family's likelihood, and decode it."""

from dataclasses import dataclass

from fairseq.tasks import register_task

from mocamp.plugin.flags import option
from mocamp.plugin.task import TextConfig, TextTask


@dataclass
class CmlmConfig(TextConfig):
    cmlm_gold_length: bool = option(False, "decode at the reference's length, in place of the length beam")


@register_task("cmlm", dataclass=CmlmConfig)
class CmlmTask(TextTask):
    """Models that write all of an output at once."""

    name = "cmlm"


@register_task("seq2seq", dataclass=TextConfig)
class Seq2seqTask(TextTask):
    """Models that write an output from left to right."""

    name = "seq2seq"
