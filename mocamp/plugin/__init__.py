"""Importing this registers mocamp's tasks, models and criterions with fairseq."""

from mocamp.formats.checkpoint import allow_fairseq_types
from mocamp.plugin import cmlm_criterion, cmlm_model, cmlm_task, moca_criterion, moca_task, seq2seq  # noqa: F401

allow_fairseq_types()
