"""What our tasks share: flags, data, models and decoded validation."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from fairseq import utils
from fairseq.data import data_utils
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import II

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.cmlm.network import Cmlm, StockCmlm
from mocamp.formats.architecture import SETTINGS, STRUCTURE, flag, network_class, network_config
from mocamp.formats.checkpoint import FINGERPRINTS, flatten, read_checkpoint, section
from mocamp.formats.folder import Folder
from mocamp.formats.generation import FAIRSEQ_NAMES, UNSET, parse_eval_arguments, with_fairseq
from mocamp.metrics import MetricOptions
from mocamp.nn.transformer import Transformer
from mocamp.nn.tuned import tuned
from mocamp.plugin.adam import take_step
from mocamp.plugin.allocator import keep_freed_memory
from mocamp.plugin.cmlm_model import CmlmModel
from mocamp.plugin.compat import one_line_errors
from mocamp.plugin.criterion import Logs, counted
from mocamp.plugin.dataset import Pairs
from mocamp.plugin.flags import is_training, refuse, steer
from mocamp.plugin.generation import NEVER_HONOURED
from mocamp.plugin.model import FairseqFace, StockCmlmFace
from mocamp.plugin.ranks import WHOLE_COPIES, honour_cpu, honour_shards, rank_defaults
from mocamp.plugin.saving import checkpoint_to_load, is_finished, save_atomically
from mocamp.plugin.validation import Validator, metric_for

FACES: dict[type[Transformer], type[FairseqFace]] = {
    Cmlm: CmlmModel,
    StockCmlm: StockCmlmFace,
    Transformer: FairseqFace,
}


@dataclass
class TextConfig(TranslationConfig):
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")


class TextTask(TranslationTask):
    name: ClassVar[str]  # of the task, and of its criterion
    unhonoured: ClassVar[dict[str, tuple[Any, ...]]]  # generation flags, with the values that ask for nothing
    folder: Folder
    fingerprints: torch.Tensor
    validated: Transformer | None = None  # the model, tuned; an update puts it out of date
    limits: Any = None  # the most tokens that all the models take in a source and in a target

    # Flags

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        steer(parser, cls.flag_defaults, cls.check_flags)

    @classmethod
    def flag_defaults(cls, args: Namespace) -> dict[str, Any]:
        if is_training(args):
            shared = {"criterion": cls.name, **rank_defaults(args)}
            return {**shared, **cls.training_defaults(args), **inherited_architecture(args)}
        if not hasattr(args, "beam"):
            return {} if args.batch_size else {"max_tokens": 4096}
        decoding = cls.folder_decoding(open_folder(args))
        chosen = {theirs: getattr(decoding, ours) for ours, theirs in FAIRSEQ_NAMES.items()}
        return {name: UNSET if value is None else value for name, value in chosen.items()}

    @classmethod
    def folder_decoding(cls, folder: Folder) -> Decoding:
        return folder.default_decoding()

    @classmethod
    def training_defaults(cls, args: Namespace) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def check_flags(cls, args: Namespace) -> None:
        if hasattr(args, "beam"):
            cls.read_options(Decoding(), vars(args))
            honour_shards(args)
        for path in checkpoints_named(args):
            open_folder(args).check_dictionaries(read_checkpoint(path), path)
        if not is_training(args):
            return
        honour_cpu(args)
        if args.criterion != cls.name:
            raise InputError(f"--task {cls.name} needs --criterion {cls.name}, not {args.criterion}")
        if args.lr_scheduler == "inverse_sqrt" and args.warmup_updates < 1:
            raise InputError("--warmup-updates must be 1 or more; for a constant rate, add --lr-scheduler fixed")
        if args.ddp_backend in ("fully_sharded", "slowmo"):
            raise InputError(f"--ddp-backend {args.ddp_backend} is not supported; use pytorch_ddp or legacy_ddp")
        harmless = {**WHOLE_COPIES, "sentence_avg": (False,), "write_checkpoints_asynchronously": (False,)}
        refuse(args, harmless, f"is not supported by --task {cls.name}")
        if is_finished(args):
            print(f"{args.save_dir} has made its {args.max_update} updates; raise --max-update to go on")
            raise SystemExit(0)
        if metric_for(args.best_checkpoint_metric) or args.best_checkpoint_metric.endswith(("accuracy", "metric")):
            args.maximize_best_checkpoint_metric = True

    @classmethod
    def read_options(cls, decoding: Decoding, options: dict[str, Any]) -> Decoding:
        """Apply fairseq's generation options, refusing those that would have no effect."""
        refuse(Namespace(**options), {**NEVER_HONOURED, **cls.unhonoured}, f"cannot be honoured by --task {cls.name}")
        return with_fairseq(decoding, options)

    # Data and models

    @classmethod
    @one_line_errors()
    def setup_task(cls, cfg: Any, **kwargs: Any) -> Any:
        keep_freed_memory()
        save_atomically()
        folder = open_folder(cfg)
        cfg.source_lang, cfg.target_lang = folder.source_lang, folder.target_lang
        fingerprints = torch.tensor(folder.fingerprints)
        task = super().setup_task(cfg, **kwargs)
        task.folder, task.fingerprints = folder, fingerprints
        return task

    @one_line_errors()
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> FairseqFace:
        arguments = flatten(cfg)
        face = FACES[network_class(arguments)]
        if arguments.get("share_all_embeddings") and self.src_dict != self.tgt_dict:
            raise InputError("--share-all-embeddings needs a joined dictionary")
        model = face(network_config(arguments, len(self.src_dict), len(self.tgt_dict)))
        model.fingerprints = self.fingerprints
        if isinstance(model, Cmlm):
            model.register_buffer(FINGERPRINTS, self.fingerprints.clone())
        if not from_checkpoint:
            like_bert = arguments.get("apply_bert_init") or arguments["arch"].startswith("bart")
            model.initialize(0.02 if like_bert else None)
        self.limits = utils.resolve_max_positions(self.limits, model.max_positions())
        self.cfg.max_source_positions, self.cfg.max_target_positions = self.limits
        self.validation_decoding  # noqa: B018 - a bad --eval-bleu-args is refused now, not after the first epoch
        return model

    def state_dict(self) -> dict[str, Any]:
        return {"fingerprints": self.fingerprints.tolist()}

    def max_positions(self) -> None:
        """The model's limits are the only ones."""

    @one_line_errors()
    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any) -> None:
        try:
            super().load_dataset(split, epoch, combine)
        except FileNotFoundError:
            raise InputError(f"{self.cfg.data} has no split named {split}; prepare it, or choose another") from None
        training = split == self.cfg.train_subset and "task_cfg" not in kwargs  # only decoding passes task_cfg
        self.datasets[split] = Pairs(self.datasets[split], split, None if training else self.limits)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, constraints: Any = None) -> Pairs:
        return Pairs(super().build_dataset_for_inference(src_tokens, src_lengths), "input", self.limits)

    # Training

    def train_step(
        self,
        sample: dict[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> tuple[Any, Any, dict[str, Any]]:
        idle = ignore_grad or sample.get("filler", False)
        loss, size, log = super().train_step(sample, model, criterion, optimizer, update_num, idle)
        return counted(sample, loss, size, log)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        self.validated = None
        take_step(optimizer)

    # Validation

    def metric_names(self) -> list[str]:
        names = [metric_for(self.cfg.best_checkpoint_metric), "bleu" if self.cfg.eval_bleu else None]
        return [name for name in dict.fromkeys(names) if name]

    def metric_options(self) -> MetricOptions:
        return MetricOptions(tokenize="none" if self.cfg.eval_tokenized_bleu else None)

    @cached_property
    def validator(self) -> Validator:
        return Validator(self.cfg, self.folder, self.datasets, self.metric_names(), self.metric_options())

    @cached_property
    def validation_decoding(self) -> Decoding:
        options = parse_eval_arguments(self.cfg.eval_bleu_args)
        known = [name for name in FAIRSEQ_NAMES.values() if name != "cmlm_fast"]
        for name in options.keys() - {*known, *NEVER_HONOURED, "iter_decode_force_max_iter"}:
            raise InputError(f"--eval-bleu-args cannot set {name}; choose from {', '.join(known)}")
        return self.read_options(self.folder_decoding(self.folder), options)

    @one_line_errors()
    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> tuple[Any, Any, dict[str, Any]]:
        loss, size, log = FairseqTask.valid_step(self, sample, model, criterion)
        if self.metric_names():
            self.validated = self.validated or tuned(unwrap(model))
            log.update(self.validator.statistics(self.validated, sample, self.validation_decoding))
        return counted(sample, loss, size, log)

    def reduce_metrics(self, logging_outputs: Logs, criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        self.validator.log(logging_outputs)


def unwrap(model: Any) -> FairseqFace:
    """The model inside any data-parallel wrappers."""
    return next(module for module in model.modules() if isinstance(module, FairseqFace))


def open_folder(cfg: Any) -> Folder:
    path = utils.split_paths(cfg.data)[0]
    languages = (cfg.source_lang, cfg.target_lang) if cfg.source_lang and cfg.target_lang else None
    if languages is None and Path(path).is_dir() and all(inferred := data_utils.infer_language_pair(path)):
        languages = inferred
    return Folder.open(Path(path), languages)


def checkpoints_named(args: Namespace) -> list[Path]:
    if is_training(args):
        return [path] if (path := checkpoint_to_load(args)) else []
    if not args.path:
        raise InputError("--path must name a checkpoint")
    suffix = getattr(args, "checkpoint_suffix", "")  # fairseq-validate has no such flag
    return [Path(path.replace(".pt", f"{suffix}.pt")) for path in utils.split_paths(args.path)]


def inherited_architecture(args: Namespace) -> dict[str, Any]:
    """With `--finetune-from-model`, the size flags need not be repeated, and may not contradict it."""
    if not args.finetune_from_model:
        return {}
    start = section(read_checkpoint(Path(args.finetune_from_model)), "model")
    kinds = network_class(start), network_class(vars(args))
    if kinds[0] is not kinds[1] and kinds != (Transformer, Cmlm):
        raise InputError(f"--arch {args.arch} does not match {args.finetune_from_model}; use --arch {start['arch']}")
    for name in STRUCTURE:
        if name in start and getattr(args, name, start[name]) != start[name] and "positions" not in name:
            raise InputError(f"{flag(name)} differs from that of {args.finetune_from_model}; leave the flag out")
    inherited = (*STRUCTURE, *SETTINGS) if kinds[0] is kinds[1] else STRUCTURE
    return {name: start[name] for name in inherited if start.get(name) is not None}
