"""`--task moca`: fine-tune a model to rank its shadow's candidates."""

import sys
from argparse import Namespace
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq import checkpoint_utils, utils
from fairseq.dataclass import ChoiceEnum
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.tasks import register_task
from omegaconf import II
from torch import Tensor

from mocamp.decoding import Decoding, check_range
from mocamp.errors import InputError
from mocamp.families.cmlm.network import Cmlm, StockCmlm
from mocamp.formats.architecture import LENGTH_SCORE, flag, network_class
from mocamp.formats.checkpoint import load_network, read_checkpoint, section
from mocamp.formats.generation import parse_eval_arguments
from mocamp.metrics import METRICS, MetricOptions
from mocamp.moca.candidates import Ranked, rank_candidates
from mocamp.moca.shadow import Shadow
from mocamp.nn.transformer import Transformer
from mocamp.nn.tuned import tuned
from mocamp.plugin.cmlm_task import CmlmTask
from mocamp.plugin.compat import one_line_errors, option
from mocamp.plugin.flags import is_training, refuse, schedule
from mocamp.plugin.safeguard import Safeguard
from mocamp.plugin.saving import checkpoint_to_load
from mocamp.plugin.seq2seq import Seq2seqTask
from mocamp.plugin.task import TextConfig, unwrap
from mocamp.plugin.validation import metric_for
from mocamp.search import search

Search = ChoiceEnum(["beam", "diverse", "sampling"])
SEARCH_FLAGS = {
    "beam": "moca_candidates",
    "groups": "moca_diverse_groups",
    "diversity": "moca_diverse_strength",
    "length_penalty": "moca_lenpen",
    "no_repeat_ngram": "moca_no_repeat_ngram_size",
    "min_len": "moca_min_len",
    "max_len_a": "moca_max_len_a",
    "max_len_b": "moca_max_len_b",
}
NOT_FOR_CMLMS: dict[str, tuple[Any, ...]] = {
    "moca_search": ("diverse",),
    "moca_diverse_groups": (None,),
    "moca_diverse_strength": (1,),
    "moca_lenpen": (None,),
    "moca_no_repeat_ngram_size": (None,),
    "moca_length_exponent": (1,),
    "moca_position_weights": ("constant",),
}


@dataclass
class MocaConfig(TextConfig):
    moca_metric: str = option("rouge", "rank by rouge, bleu, chrf, bertscore, or your own module:function")
    moca_bertscore_model: Optional[str] = option(None, "the encoder for bertscore (default: by language)")
    moca_bertscore_layer: Optional[int] = option(None, "its layer (default: the tuned one, for known models)")
    moca_momentum: float = option(0.99, "m: 1 keeps the generator fixed, and 0 makes it the trained model")
    moca_candidates: int = option(16, "K: candidates for each source")
    moca_search: Search = option("diverse", "how the shadow finds them")  # type: ignore[valid-type]
    moca_diverse_groups: Optional[int] = option(None, "groups of the diverse search (default: K)")
    moca_diverse_strength: float = option(1.0, "its penalty for a word that an earlier group chose")
    moca_lenpen: Optional[float] = option(None, "the search's length penalty (default: as in validation)")
    moca_no_repeat_ngram_size: Optional[int] = option(None, "block repeats of this size (default: as in validation)")
    moca_min_len: Optional[int] = option(None, "fewest tokens in a candidate (default: as in validation)")
    moca_max_len_a: Optional[float] = option(None, "a candidate has at most a * source length + b tokens")
    moca_max_len_b: Optional[int] = option(None, "(default for both: as in validation)")

    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")
    restore_file: str = II("checkpoint.restore_file")
    save_dir: str = II("checkpoint.save_dir")
    checkpoint_suffix: str = II("checkpoint.checkpoint_suffix")
    no_save: bool = II("checkpoint.no_save")
    valid_subset: str = II("dataset.valid_subset")
    max_tokens_valid: Optional[int] = II("dataset.max_tokens_valid")
    batch_size_valid: Optional[int] = II("dataset.batch_size_valid")


@register_task("moca", dataclass=MocaConfig)
class MocaTask(Seq2seqTask):
    name = "moca"
    from_checkpoint = True  # whether a checkpoint, and not the command line, may have supplied the settings
    shadow: Shadow | None = None
    safeguard: Safeguard | None = None

    @classmethod
    def training_defaults(cls, args: Namespace) -> dict[str, Any]:
        score = args.moca_metric if args.moca_metric in METRICS else "metric"
        chosen = schedule(args, lr=2e-5, warmup=100, max_tokens=1024, max_update=2000)
        if network_class(vars(args)) is Cmlm:
            chosen[LENGTH_SCORE] = 1.0
        return {**chosen, "best_checkpoint_metric": score, "save_interval_updates": 200, "keep_interval_updates": 1}

    @classmethod
    def check_flags(cls, args: Namespace) -> None:
        super().check_flags(args)
        if not is_training(args):
            return
        if (start := checkpoint_to_load(args)) is None:
            raise InputError("MoCa calibrates a trained model; add --finetune-from-model CHECKPOINT")
        if args.moca_metric not in METRICS and ":" not in args.moca_metric:
            raise InputError(f"--moca-metric must be {', '.join(METRICS)} or module:function, not {args.moca_metric}")
        own = args.best_checkpoint_metric == "metric" and args.moca_metric not in METRICS
        if args.disable_validation or not (own or metric_for(args.best_checkpoint_metric)):
            culprit = "--disable-validation" if args.disable_validation else "--best-checkpoint-metric"
            raise InputError(f"only a decoded metric shows whether MoCa helps; leave out {culprit}")
        check_range("--moca-momentum", args.moca_momentum, 0.0, 1.0)
        check_range("--moca-candidates", args.moca_candidates, 2, 128)
        candidate_decoding(Decoding(), args)
        if network_class(vars(args)) is StockCmlm:
            raise InputError(f"--arch {args.arch} can only be decoded; MoCa calibrates the CMLMs of --task cmlm")
        if network_class(vars(args)) is Cmlm:
            refuse(args, NOT_FOR_CMLMS, "does not apply to a CMLM, whose candidates and score are its length beam's")
            CmlmTask.read_options(Decoding(), parse_eval_arguments(args.eval_bleu_args))
            if network_class(section(read_checkpoint(start), "model")) is not Cmlm:
                raise InputError(f"{start} is not a CMLM; train one from it with --task cmlm, and calibrate that")
        else:
            refuse(args, {"cmlm_mask_bias": (1,)}, "applies only to a CMLM")

    def metric_names(self) -> list[str]:
        name = self.cfg.moca_metric
        if self.from_checkpoint and name not in METRICS and not any(word.endswith(name) for word in sys.argv):
            raise InputError(f"the checkpoint asks to import {name}; if you trust it, add --moca-metric {name}")
        return list(dict.fromkeys([name, *super().metric_names()]))

    def metric_options(self) -> MetricOptions:
        model, layer = self.cfg.moca_bertscore_model, self.cfg.moca_bertscore_layer
        return replace(super().metric_options(), bertscore_model=model, bertscore_layer=layer, device=self.device)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.from_checkpoint = from_checkpoint
        self.model = super().build_model(cfg, from_checkpoint=True)  # its weights always come from a checkpoint
        return self.model

    @property
    def masked(self) -> bool:
        return isinstance(self.model, Cmlm)

    @property
    def device(self) -> str:
        return str(next(self.model.parameters()).device)

    @cached_property
    def decoding(self) -> Decoding:
        return candidate_decoding(self.validation_decoding, self.cfg)

    @one_line_errors()
    def candidates(self, source: Tensor, target: Tensor) -> Ranked:
        """The shadow's candidates for padded sources (B, S), ranked against the references (B, N)."""
        assert self.shadow is not None
        dtype = next(self.model.parameters()).dtype
        # The shadow's weights stay in fp32, but it computes in the precision that the run has chosen.
        with torch.autocast("cuda", dtype) if source.is_cuda and dtype != torch.float32 else nullcontext():
            found = search([tuned(self.shadow.network)], source, self.decoding, keep_history=self.masked)
        text, metric = self.validator.text, self.validator.metrics(self.first_valid_split)[0]
        return rank_candidates(found, [text(ids) for ids in target.tolist()], text, metric.judge)

    @property
    def first_valid_split(self) -> str:
        return str(self.cfg.valid_subset.split(",")[0])

    # The run's life

    @one_line_errors()
    def begin_epoch(self, epoch: int, model: Any) -> None:
        """The first hook after the checkpoint has loaded. fairseq saves our state, but does not restore it."""
        if self.shadow is not None:
            return
        self.shadow = Shadow(model, self.cfg.moca_momentum)
        path = checkpoint_to_load(self.cfg)
        assert path is not None
        state = read_checkpoint(path)
        saved = state.get("task_state") or {}
        if "shadow" in saved and self.resumed:
            self.shadow.load_state_dict(saved["shadow"])
            self.safeguard = Safeguard(self.cfg.best_checkpoint_metric, saved["start"], saved["best"])
            return
        score = self.measure(load_network(state, self.folder, path).to(self.device))  # as stored, with its own ranking
        self.safeguard = Safeguard(self.cfg.best_checkpoint_metric, score, score)
        writes = not self.cfg.no_save and not (torch.distributed.is_initialized() and torch.distributed.get_rank())
        best = Path(self.cfg.save_dir, f"checkpoint_best{self.cfg.checkpoint_suffix}.pt")
        self.safeguard.enter_start(path, best if writes else None, self.cfg.eval_bleu_args)

    @property
    def resumed(self) -> bool:
        """fairseq restores its best score only when it carries on a run."""
        return hasattr(checkpoint_utils.save_checkpoint, "best")

    def measure(self, network: Transformer) -> float:
        """A network's validation score. Every worker decodes the whole split, and so agrees."""
        split, sums = self.first_valid_split, Counter[str]()
        pairs, network = self.dataset(split), tuned(network)
        for batch in pairs.batch_by_size(pairs.ordered_indices(), self.cfg.max_tokens_valid, self.cfg.batch_size_valid):
            sample = utils.apply_to_sample(lambda x: x.to(self.device), pairs.collater([pairs[i] for i in batch]))
            sums.update(self.validator.statistics(network, sample, self.validation_decoding))
        return self.validator.scores(sums)[self.cfg.best_checkpoint_metric]

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        """fairseq calls this once for each update, and also after an AMP overflow, which lowers the loss scale."""
        assert self.shadow is not None
        scale = optimizer.scaler.get_scale() if isinstance(optimizer, AMPOptimizer) else None
        super().optimizer_step(optimizer, model, update_num)
        if scale is None or optimizer.scaler.get_scale() >= scale:
            self.shadow.follow(unwrap(model))

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        self.awaiting_score = True

    def post_validate(self, model: Any, stats: dict[str, Any], agg: Any) -> None:
        if self.safeguard is not None and self.awaiting_score:  # only the first subset counts
            self.safeguard.observe(stats[self.safeguard.score])
        self.awaiting_score = False

    def state_dict(self) -> dict[str, Any]:
        if self.shadow is None or self.safeguard is None:
            return super().state_dict()
        scores = {"start": self.safeguard.start, "best": self.safeguard.best}
        return {**super().state_dict(), **scores, "shadow": self.shadow.state_dict()}


def candidate_decoding(base: Decoding, cfg: Any) -> Decoding:
    changes = {name: getattr(cfg, theirs) for name, theirs in SEARCH_FLAGS.items()}
    kind = str(cfg.moca_search)
    if kind != "diverse" and changes["groups"] is not None:
        raise InputError("--moca-diverse-groups needs --moca-search diverse")
    changes["groups"] = (changes["groups"] or changes["beam"]) if kind == "diverse" else 1
    decoding = base.updated({**changes, "sampling": kind == "sampling"}, lambda name: flag(SEARCH_FLAGS[name]))
    return replace(decoding, lengths=decoding.beam)
