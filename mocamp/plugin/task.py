"""What our tasks share: flags, data, models, decoded validation and generation, for any family."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Optional

import torch
from fairseq import utils
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask
from omegaconf import II, DictConfig, OmegaConf

from mocamp.decoding import Decoding, parse_eval_arguments
from mocamp.errors import InputError
from mocamp.families.base import Ability, Family
from mocamp.families.ensemble import Ensemble
from mocamp.formats.architecture import family_in, network_config
from mocamp.formats.checkpoint import FINGERPRINTS, check_belongs, flatten, section
from mocamp.formats.folder import Folder
from mocamp.metrics import MetricOptions
from mocamp.plugin import patches
from mocamp.plugin.adam import take_step
from mocamp.plugin.allocator import keep_freed_memory
from mocamp.plugin.criterion import LikelihoodCriterion, Logs, SmoothingConfig, without_filler
from mocamp.plugin.data import as_corpus, check_shards, open_folder
from mocamp.plugin.dataset import Pairs
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.flags import is_generating, is_interactive, is_training, option, with_adam
from mocamp.plugin.generation import (
    DecodingConfig,
    Generator,
    generation_defaults,
    read_options,
    read_validation_options,
)
from mocamp.plugin.interactive import Detokenizer, source_tokens, wants_folder_tokenizer
from mocamp.plugin.model import FairseqModel, model_class, tie_embeddings_by_default, unwrap
from mocamp.plugin.ranks import hide_gpus, rank_defaults, split_input_by_shard
from mocamp.plugin.refusals import check_stock_flags, check_unknown_words
from mocamp.plugin.start import (
    checkpoint_to_load,
    checkpoints_to_decode,
    forget_checkpoints,
    inherited_arguments,
    is_finished,
    read_once,
    starts_from_teacher,
)
from mocamp.plugin.usage import TASKS
from mocamp.plugin.validation import Validator, metric_for


@dataclass
class TextConfig(DecodingConfig):
    folder_tokenizer: bool = option(False, "read raw text (fairseq-interactive's default without --bpe or --tokenizer)")

    post_process: Optional[str] = II("common_eval.post_process")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")
    valid_subset: str = II("dataset.valid_subset")
    max_tokens_valid: Optional[int] = II("dataset.max_tokens_valid")
    batch_size_valid: Optional[int] = II("dataset.batch_size_valid")


class TextTask(TranslationTask):
    name: ClassVar[str]  # of the task, and of its criterion
    folder: Folder
    fingerprints: torch.Tensor
    family: Family  # of the first model
    limits: Any = None  # the most tokens that all the models take in a source and in a target
    ensemble: Ensemble | None = None  # the model, ready to validate; an update puts it out of date
    has_begun = False  # to train

    # Flags

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        patches.add_defaults_and_checks(parser, cls.flag_defaults, cls.check_flags)

    @classmethod
    def flag_defaults(cls, args: Namespace) -> dict[str, Any]:
        """Choose defaults for fairseq's flags, given a first reading of the command line."""
        family, folder = cls.family_asked_for(args), open_folder(args)
        chosen: dict[str, Any] = {
            "source_lang": folder.source_lang,  # so that a checkpoint records its direction
            "target_lang": folder.target_lang,
            "upsample_primary": 1,  # fairseq's own default fails on a split that comes in parts, such as train1
        }
        if is_training(args):
            own = with_adam(args, cls.training_defaults(args, family))
            chosen.update({"criterion": cls.name, **rank_defaults(args), **own, **inherited_arguments(args)})
        elif is_generating(args):
            chosen.update(generation_defaults(family.default_decoding(folder.decoding)))
            chosen["folder_tokenizer"] = is_interactive(args) and wants_folder_tokenizer(args, folder)
        else:
            # fairseq-validate runs the task that the checkpoint names, and a stock one would drop its last batch.
            chosen.update(required_batch_size_multiple=1, max_tokens=None if args.batch_size else 4096)
        return chosen

    @classmethod
    def family_asked_for(cls, args: Namespace) -> Family:
        """Find the family of `--arch` or of the first `--path`, and refuse one that this task does not serve."""
        if is_training(args):
            family = family_in(vars(args))
            family.check_trainable(args.arch)
        else:
            family = family_in(section(read_once(checkpoints_to_decode(args)[0]), "model"))
        if not cls.serves(family):
            model = f"--arch {args.arch}" if is_training(args) else "this model"
            raise InputError(f"{model} is {family.description}; use --task {family.task}")
        return family

    @classmethod
    def serves(cls, family: Family) -> bool:
        return family.task == cls.name

    @classmethod
    def training_defaults(cls, args: Namespace, family: Family) -> dict[str, Any]:
        return dict(family.training_defaults(args.arch, fine_tuning=bool(args.finetune_from_model)))

    @classmethod
    def check_flags(cls, args: Namespace, unknown_words: list[str]) -> None:
        """Refuse what cannot work before any work starts."""
        family, folder = cls.family_asked_for(args), open_folder(args)
        check_unknown_words(unknown_words, family)
        check_stock_flags(args, cls.name, family)
        check_shards(args, folder)
        if folder.target.prefix and Ability.WRITE_BOS not in family.abilities:
            raise InputError(
                f"{folder.path} has BART's tokenizer, whose <s> {family.description} cannot write; prepare it afresh"
            )
        paths = filter(None, [checkpoint_to_load(args)]) if is_training(args) else checkpoints_to_decode(args)
        for path in paths:
            check_belongs(read_once(path), path, folder)
        if is_generating(args):
            read_options(family, Decoding(), vars(args))
            split_input_by_shard(args)
        if is_training(args):
            cls.check_training(args, family)

    @classmethod
    def check_training(cls, args: Namespace, family: Family) -> None:
        read_validation_options(family, Decoding(), parse_eval_arguments(args.eval_bleu_args))
        score = args.best_checkpoint_metric
        if not metric_for(score) and score not in (own := cls.own_scores(args, family)):
            raise InputError(
                f"--best-checkpoint-metric {score} is not logged; choose bleu, chrf, rouge, {', '.join(own)}"
            )
        if metric_for(score) or score.endswith(("accuracy", "metric")):
            args.maximize_best_checkpoint_metric = True
        if is_finished(args):
            print(f"{args.save_dir} has made its {args.max_update} updates; raise --max-update to go on")
            raise SystemExit(0)
        if args.cpu:
            hide_gpus()
            patches.seed_without_gpus()

    @classmethod
    def own_scores(cls, args: Namespace, family: Family) -> list[str]:
        """List the validation scores that need no decoding."""
        return ["loss", *family.logged, *(["ppl"] if "nll_loss" in family.logged else [])]

    # Data and models

    @classmethod
    @one_line_errors()
    def setup_task(cls, cfg: Any, **kwargs: Any) -> Any:
        keep_freed_memory()
        patches.save_atomically()
        patches.clip_on_the_gradients_device()
        folder = open_folder(cfg)
        cfg.source_lang, cfg.target_lang = folder.languages
        fingerprints = torch.tensor(folder.fingerprints)
        task = super().setup_task(cfg, **kwargs)
        task.folder, task.fingerprints = folder, fingerprints
        return task

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> FairseqModel:
        # fairseq looks for `from_checkpoint` in this signature, and a decorator would hide it.
        with one_line_errors():
            return self._build_model(cfg, from_checkpoint)

    def _build_model(self, cfg: Any, from_checkpoint: bool) -> FairseqModel:
        if not from_checkpoint and not isinstance(cfg, Namespace):  # no flag has had its default or its check
            raise InputError(f"fairseq-hydra-train cannot run --task {self.name}; use fairseq-train")
        family, joined = family_in(flatten(cfg)), self.src_dict == self.tgt_dict
        if not from_checkpoint and not family.opens_in_stock_fairseq():
            tie_embeddings_by_default(cfg, joined_dictionary=joined)
        arguments = flatten(cfg)
        if arguments.get("share_all_embeddings") and not joined:
            raise InputError("--share-all-embeddings needs a joined dictionary")

        model = model_class(family)(network_config(arguments, len(self.src_dict), len(self.tgt_dict)))
        model.fingerprints = self.fingerprints
        if not family.opens_in_stock_fairseq():
            model.register_buffer(FINGERPRINTS, self.fingerprints.clone())
        if not from_checkpoint:
            self.prepare_for_training(model, cfg)

        if self.limits is None:
            self.family = family
        self.limits = utils.resolve_max_positions(self.limits, model.max_positions())
        self.cfg.max_source_positions, self.cfg.max_target_positions = self.limits
        return model

    def prepare_for_training(self, model: FairseqModel, args: Namespace) -> None:
        """Draw a model's first weights. fairseq then loads the starting checkpoint over them, if there is one."""
        like_bert = getattr(args, "apply_bert_init", False) or args.arch.startswith("bart")
        model.initialize(0.02 if like_bert else None)
        model.loads_teacher = starts_from_teacher(args)

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        """Build a criterion from the settings that are its own. A stored run lists some of the model's among them."""
        if getattr(cfg, "_name", None) not in TASKS:  # an exported model may name a stock one, which cannot call ours
            return LikelihoodCriterion(SmoothingConfig(label_smoothing=getattr(cfg, "label_smoothing", 0.0)), self)
        if isinstance(cfg, DictConfig) and (config_class := CRITERION_DATACLASS_REGISTRY.get(cfg._name)):
            cfg = OmegaConf.masked_copy(cfg, [one.name for one in fields(config_class) if one.name in cfg])
        return super().build_criterion(cfg, *args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        return {"fingerprints": self.fingerprints.tolist()}

    def max_positions(self) -> None:
        """Name no limits, since the model's are the only ones."""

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

    @one_line_errors()
    def build_generator(self, models: list[Any], args: Any, **unused: Any) -> Generator:
        forget_checkpoints()
        return Generator(models, self.folder.decoding, {**flatten(self.cfg), **flatten(args)})

    @one_line_errors()
    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: Any) -> Any:
        if not self.cfg.folder_tokenizer:
            return super().get_interactive_tokens_and_lengths(lines, encode_fn)
        tokens = source_tokens(lines, self.folder)
        return tokens, [len(ids) for ids in tokens]

    def build_bpe(self, args: Any) -> Any:
        if self.cfg.folder_tokenizer and not self.cfg.post_process:  # that flag has joined the pieces already
            return Detokenizer(self.folder)
        return super().build_bpe(args)

    # Training

    @one_line_errors()
    def begin_epoch(self, epoch: int, model: Any) -> None:
        is_new_shard = epoch <= len(utils.split_paths(self.cfg.data))  # each epoch reads the next data folder
        if is_new_shard or not self.has_begun:
            self.family.learn_from(unwrap(model), as_corpus(self.dataset(self.cfg.train_subset), self.folder))
        if not self.has_begun:
            self.has_begun = True
            self.begin_training(unwrap(model))
            forget_checkpoints()

    def begin_training(self, model: FairseqModel) -> None:
        """Prepare for the first update. The checkpoint has loaded by now."""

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
        return without_filler(sample, loss, size, log)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        self.ensemble = None
        take_step(optimizer)

    # Validation

    def metric_names(self) -> list[str]:
        """List the decoded metrics. The first also chooses the family's validated settings."""
        names = [name for name in (metric_for(self.cfg.best_checkpoint_metric),) if name]
        if self.cfg.eval_bleu or (self.family.validated_settings and not names):
            names.append("bleu")
        return list(dict.fromkeys(names))

    def metric_options(self) -> MetricOptions:
        return MetricOptions(tokenize="none" if self.cfg.eval_tokenized_bleu else None)

    @cached_property
    def validator(self) -> Validator:
        defaults = self.family.default_decoding(self.folder.decoding)
        decoding = read_validation_options(self.family, defaults, parse_eval_arguments(self.cfg.eval_bleu_args))
        return Validator(self.cfg, self.folder, self.datasets, decoding, self.metric_names(), self.metric_options())

    @one_line_errors()
    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        for split in self.cfg.valid_subset.split(",") if self.metric_names() else ():
            self.validator.references(split)  # now, since a lazy dataset shares its file with the loader's workers
        if self.family.validated_settings:
            self.validator.choose_settings(unwrap(model))

    @one_line_errors()
    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> tuple[Any, Any, dict[str, Any]]:
        loss, size, log = FairseqTask.valid_step(self, sample, model, criterion)
        if self.metric_names():
            self.ensemble = self.ensemble or Ensemble([unwrap(model)])
            log.update(self.validator.statistics(self.ensemble, sample, self.validator.decoding))
        return without_filler(sample, loss, size, log)

    def reduce_metrics(self, logging_outputs: Logs, criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        self.validator.log(logging_outputs)
