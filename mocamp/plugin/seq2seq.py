"""`--task seq2seq --criterion seq2seq`: likelihood training and beam search for stock Transformers and BART."""

from argparse import Namespace
from typing import Any, ClassVar

from fairseq.criterions import register_criterion
from fairseq.tasks import register_task

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.autoregressive.scoring import token_log_probs
from mocamp.families.autoregressive.search import beam_search
from mocamp.families.cmlm.network import MaskedModel
from mocamp.formats.architecture import network_class
from mocamp.formats.checkpoint import flatten
from mocamp.nn.output import smoothed_loss
from mocamp.nn.tuned import tuned
from mocamp.plugin.compat import one_line_errors
from mocamp.plugin.criterion import BITS, Logs, SmoothingConfig, SummingCriterion, log_mean, report
from mocamp.plugin.flags import schedule
from mocamp.plugin.generation import hypotheses
from mocamp.plugin.task import TextConfig, TextTask
from mocamp.symbols import EOS


@register_task("seq2seq", dataclass=TextConfig)
class Seq2seqTask(TextTask):
    name = "seq2seq"
    unhonoured: ClassVar[dict[str, tuple[Any, ...]]] = {
        "score_reference": (False,),
        "print_step": (False,),
        "retain_iter_history": (False,),
        "iter_decode_with_external_reranker": (False,),
    }

    @classmethod
    def training_defaults(cls, args: Namespace) -> dict[str, Any]:
        if issubclass(network_class(vars(args)), MaskedModel):
            raise InputError("--task seq2seq is for transformer and bart models; train a CMLM with --task cmlm")
        if args.finetune_from_model:
            return schedule(args, lr=3e-5, warmup=500, max_tokens=4096)
        return schedule(args, lr=5e-4, warmup=4000, max_tokens=4096)

    @classmethod
    def read_options(cls, decoding: Decoding, options: dict[str, Any]) -> Decoding:
        decoding = super().read_options(decoding, options)
        if not 1 <= options.get("nbest", 1) <= decoding.beam:
            raise InputError(f"--nbest must be from 1 to --beam {decoding.beam}, not {options['nbest']}")
        return decoding

    @one_line_errors()
    def build_generator(self, models: list[Any], args: Any, **unused: Any) -> "BeamGenerator":
        if any(isinstance(model, MaskedModel) for model in models):
            raise InputError("this model is a CMLM; use --task cmlm")
        options = flatten(args)
        decoding = self.read_options(self.folder.default_decoding(), options)
        return BeamGenerator([tuned(model) for model in models], decoding, options.get("nbest", 1))


class BeamGenerator:
    eos = EOS

    def __init__(self, networks: list[Any], decoding: Decoding, nbest: int) -> None:
        self.networks, self.decoding, self.nbest = networks, decoding, nbest

    @one_line_errors()
    def generate(self, models: list[Any], sample: dict[str, Any], **unused: Any) -> list[list[dict[str, Any]]]:
        return hypotheses(beam_search(self.networks, sample["net_input"]["src_tokens"], self.decoding), self.nbest, 0)


@register_criterion("seq2seq", dataclass=SmoothingConfig)
class Seq2seqCriterion(SummingCriterion):
    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, int, dict[str, Any]]:
        picked, mean = model(token_log_probs, sample["net_input"]["src_tokens"], sample["target"][:, None])
        loss = smoothed_loss(picked, mean, self.cfg.label_smoothing).sum()
        return report(sample, loss, sample["ntokens"], nll_loss=-picked.sum())

    @classmethod
    def reduce_metrics(cls, logs: Logs) -> None:
        log_mean(logs, "loss", "sample_size", BITS)
        log_mean(logs, "nll_loss", "sample_size", BITS)
