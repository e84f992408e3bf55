"""`--task moca`: fine-tune a model of any family to rank its shadow's candidates."""

from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.tasks import register_task
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.base import Ability, Family
from mocamp.families.candidates import Request
from mocamp.formats.architecture import DROPOUTS
from mocamp.formats.checkpoint import load_network
from mocamp.metrics import METRICS, MetricOptions
from mocamp.moca.candidates import Ranked, rank_candidates
from mocamp.moca.shadow import Shadow
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.flags import is_training
from mocamp.plugin.moca_flags import MocaConfig, calibration_defaults, candidate_decoding, check_calibration_flags
from mocamp.plugin.model import FairseqModel, unwrap
from mocamp.plugin.safeguard import Safeguard, Starter, enter_start
from mocamp.plugin.start import checkpoint_to_load, read_once, resumes_own_run
from mocamp.plugin.task import TextTask
from mocamp.plugin.validation_flags import check_user_named

UNCHOSEN = "the score of --moca-metric"  # the default of --best-checkpoint-metric


@register_task("moca", dataclass=MocaConfig)
class MocaTask(TextTask):
    name = "moca"
    shadow: Shadow | None = None
    safeguard: Safeguard | None = None
    awaiting_score = False  # of a validation's first subset, which is the one that counts

    @classmethod
    def serves(cls, family: Family) -> bool:
        return True

    @classmethod
    def flag_defaults(cls, args: Namespace) -> dict[str, Any]:
        """Turn off the starting model's dropout too, whose noise would blur the small gaps between candidates."""
        no_dropout = dict.fromkeys(DROPOUTS, 0.0) if is_training(args) and not resumes_own_run(args) else {}
        return {**super().flag_defaults(args), **no_dropout}

    @classmethod
    def training_defaults(cls, args: Namespace, family: Family) -> dict[str, Any]:
        return {**calibration_defaults(args, family), "best_checkpoint_metric": UNCHOSEN}

    @classmethod
    def check_training(cls, args: Namespace, family: Family) -> None:
        if args.best_checkpoint_metric == UNCHOSEN:
            args.best_checkpoint_metric = args.moca_metric if args.moca_metric in METRICS else "metric"
        super().check_training(args, family)
        check_calibration_flags(args, family)

    @classmethod
    def own_scores(cls, args: Namespace, family: Family) -> list[str]:
        return ["loss", "metric"]

    def metric_names(self) -> list[str]:
        name = self.cfg.moca_metric
        if self.from_checkpoint and name not in METRICS:
            check_user_named("--moca-metric", name)
        return list(dict.fromkeys([name, *super().metric_names()]))

    def metric_options(self) -> MetricOptions:
        model, layer = self.cfg.moca_bertscore_model, self.cfg.moca_bertscore_layer
        return replace(super().metric_options(), bertscore_model=model, bertscore_layer=layer)

    def prepare_for_training(self, model: FairseqModel, args: Namespace) -> None:
        """Draw nothing, since the weights always come from a checkpoint."""

    # Candidates

    @cached_property
    def decoding(self) -> Decoding:
        return candidate_decoding(self.family, self.validator.decoding, self.cfg)

    @one_line_errors()
    def candidates(self, source: Tensor, target: Tensor) -> Ranked:
        """Find the shadow's candidates for padded sources (B, S), and rank them against the references (B, N)."""
        assert self.shadow is not None
        request = Request(nbest=self.cfg.moca_candidates, keep_history=Ability.TRACE in self.family.abilities)
        dtype = next(self.model.parameters()).dtype
        # The shadow's weights stay in fp32, but it computes in the precision that the run has chosen.
        with torch.autocast("cuda", dtype) if source.is_cuda and dtype != torch.float32 else nullcontext():
            found = self.shadow.search(source, self.decoding, request)
        text, metric = self.validator.text, self.validator.metrics(self.validator.first_split)[0]
        references = [text(ids) for ids in target.tolist()]
        sources = [text(ids, "source") for ids in source.tolist()] if self.validator.reads_sources else None
        return rank_candidates(found, references, text, metric.judge, sources)

    # The run's life

    def begin_training(self, model: FairseqModel) -> None:
        """Set up the shadow and the safeguard. fairseq saves their state, but does not restore it."""
        start = checkpoint_to_load(self.cfg)
        assert start is not None
        saved = read_once(start).get("task_state") or {}
        self.shadow = Shadow(model, self.cfg.moca_momentum)
        if "shadow" in saved and (resumes_own_run(self.cfg) or not self.cfg.finetune_from_model):
            self.shadow.load_state_dict(saved["shadow"])
        if "start" in saved and resumes_own_run(self.cfg):
            self.safeguard = self.resume_safeguard(saved)
        else:
            self.safeguard = self.measure_start(model, start)
        self.safeguard.saves_checkpoints = not self.cfg.no_save

    def resume_safeguard(self, saved: dict[str, Any]) -> Safeguard:
        """Take up a run's scores. Its `checkpoint_best.pt` may be newer than the checkpoint that is resumed."""
        if saved.get("validation") not in (None, self.validator.signature()):
            raise InputError(
                f"{self.cfg.save_dir} was validated on other references, with other decoding settings or with another "
                "BLEU tokenizer, and its scores would not compare; restore those, or choose another --save-dir"
            )
        best = saved["start"]  # if that file is gone, anything better than the start takes its place
        if self.best_path.exists():
            kept = read_once(self.best_path).get("task_state") or {}
            is_of_this_run = kept.get("start") == saved["start"]
            best = max(saved["best"], kept["best"]) if is_of_this_run else saved["best"]
        return Safeguard(self.cfg.best_checkpoint_metric, saved["start"], best)

    @property
    def best_path(self) -> Path:
        return Path(self.cfg.save_dir, f"checkpoint_best{self.cfg.checkpoint_suffix}.pt")

    def measure_start(self, model: FairseqModel, start: Path) -> Safeguard:
        """Score the model as every later validation will, and make `checkpoint_best.pt` the best that is known.

        The starting checkpoint competes too where this run decodes it differently, and so does an earlier run's best.
        """
        as_stored, earlier_best = self.stored_network(start), self.best_path
        self.validator.choose_settings(model)
        starters = [Starter(self.validator.measure(model), start, model)]
        if as_stored.config.options != model.config.options:
            starters.append(Starter(self.validator.measure(as_stored), start, as_stored))
        if earlier_best.exists() and not earlier_best.samefile(start):
            network = self.stored_network(earlier_best)
            starters.append(Starter(self.validator.measure(network), earlier_best, network))
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # every worker has read the earlier best before one of them replaces it
        is_first_worker = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
        best_path = self.best_path if is_first_worker and not self.cfg.no_save else None
        return enter_start(self.cfg.best_checkpoint_metric, starters, best_path, self.cfg.eval_bleu_args)

    def stored_network(self, path: Path) -> Any:
        """Open a checkpoint with its own options, on this run's device and in its precision."""
        return load_network(read_once(path), self.folder, path).to(next(self.model.parameters()))

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        """Update the model and its shadow. After an AMP overflow, which lowers the loss scale, neither moves."""
        assert self.shadow is not None
        scale = optimizer.scaler.get_scale() if isinstance(optimizer, AMPOptimizer) else None
        super().optimizer_step(optimizer, model, update_num)
        if self.safeguard is not None:
            self.safeguard.note_update()
        if scale is None or optimizer.scaler.get_scale() >= scale:
            self.shadow.follow(unwrap(model))

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        super().begin_valid_epoch(epoch, model)
        self.awaiting_score = True

    def post_validate(self, model: Any, stats: dict[str, Any], agg: Any) -> None:
        if self.safeguard is not None and self.awaiting_score:
            self.safeguard.observe(stats[self.safeguard.score])
        self.awaiting_score = False

    def state_dict(self) -> dict[str, Any]:
        if self.shadow is None or self.safeguard is None:
            return super().state_dict()
        self.safeguard.note_saving()
        scores = {"start": self.safeguard.start, "best": self.safeguard.best, "validation": self.validator.signature()}
        return {**super().state_dict(), **scores, "shadow": self.shadow.state_dict()}
