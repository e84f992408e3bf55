"""What our tasks share: data, models, decoded validation and generation, for any family."""

from argparse import Namespace
from contextlib import nullcontext
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import torch
from fairseq import utils
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.tasks import FairseqTask
from omegaconf import II, DictConfig, OmegaConf

from mocamp.decoding import parse_eval_arguments
from mocamp.errors import InputError
from mocamp.families.base import Family
from mocamp.families.ensemble import Ensemble
from mocamp.formats.architecture import family_in, network_config
from mocamp.formats.checkpoint import FINGERPRINTS, flatten
from mocamp.formats.folder import Folder
from mocamp.formats.trained import stored_decoding
from mocamp.metrics import MetricOptions
from mocamp.metrics.moses import MOSES_TOKENIZERS
from mocamp.plugin import patches
from mocamp.plugin.adam import take_step
from mocamp.plugin.allocator import keep_freed_memory
from mocamp.plugin.command_line import CommandLineTask
from mocamp.plugin.criterion import LikelihoodCriterion, Logs, SmoothingConfig, without_filler
from mocamp.plugin.data import as_corpus, open_folder
from mocamp.plugin.dataset import Pairs
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.flags import is_training, option
from mocamp.plugin.generation import Generator, read_validation_options
from mocamp.plugin.interactive import Detokenizer, source_tokens
from mocamp.plugin.model import FairseqModel, model_class, tie_embeddings_by_default, unwrap
from mocamp.plugin.precision import bf16_step, check_has_bf16
from mocamp.plugin.start import (
    forget_checkpoints,
    starts_from_teacher,
)
from mocamp.plugin.usage import TASKS
from mocamp.plugin.validation import Validator, metric_for
from mocamp.plugin.validation_flags import (
    ValidationConfig,
    check_user_named,
    check_validation_flags,
    validation_defaults,
)


@dataclass
class TextConfig(ValidationConfig):
    folder_tokenizer: bool = option(False, "read raw text (fairseq-interactive's default without --bpe or --tokenizer)")
    bf16_products: bool = option(False, "in training, multiply in bf16 on a CPU or a GPU; the weights stay in fp32")

    post_process: str | None = II("common_eval.post_process")


class TextTask(CommandLineTask):
    folder: Folder
    fingerprints: torch.Tensor
    family: Family  # of the first model
    limits: Any = None  # the most tokens that all the models take in a source and in a target
    ensemble: Ensemble | None = None  # the model, ready to validate; an update puts it out of date
    has_begun = False  # to train
    model: FairseqModel  # the one built last
    from_checkpoint = True  # whether a checkpoint, and not the command line, may have supplied the settings

    @classmethod
    def flag_defaults(cls, args: Namespace) -> dict[str, Any]:
        chosen = super().flag_defaults(args)
        if is_training(args):
            chosen.update(validation_defaults(args, args.max_tokens or chosen.get("max_tokens")))
        return chosen

    @classmethod
    def check_training(cls, args: Namespace, family: Family) -> None:
        check_validation_flags(args)
        super().check_training(args, family)

    # Data and models

    @classmethod
    @one_line_errors()
    def setup_task(cls, cfg: Any, **kwargs: Any) -> Any:
        keep_freed_memory()
        patches.save_atomically()
        patches.fork_workers()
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
            self.model, self.from_checkpoint = self._build_model(cfg, from_checkpoint), from_checkpoint
        return self.model

    def _build_model(self, cfg: Any, from_checkpoint: bool) -> FairseqModel:
        if not from_checkpoint and not isinstance(cfg, Namespace):  # no flag has had its default or its check
            raise InputError(f"fairseq-hydra-train cannot run --task {self.name}; use fairseq-train")
        family, joined = family_in(flatten(cfg)), self.src_dict == self.tgt_dict
        if not from_checkpoint and not family.opens_in_stock_fairseq():
            tie_embeddings_by_default(cfg, joined_dictionary=joined)
        arguments = flatten(cfg)
        if arguments.get("share_all_embeddings") and not joined:
            raise InputError("--share-all-embeddings needs a joined dictionary; leave it out, or use mocamp prepare")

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
        if not training and not self.from_checkpoint:  # fairseq-validate and fairseq-generate take every pair
            self.datasets[split].keep_sample(self.cfg.valid_sample_size)

    def get_batch_iterator(self, dataset: Pairs, *args: Any, seed: int = 1, **kwargs: Any) -> Any:
        """Make the batches of the first epoch. fairseq would make others for a run that is resumed in a later one."""
        dataset.order_seed = seed + 1
        return super().get_batch_iterator(dataset, *args, seed=seed, **kwargs)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, constraints: Any = None) -> Pairs:
        return Pairs(super().build_dataset_for_inference(src_tokens, src_lengths), "input", self.limits)

    @one_line_errors()
    def build_generator(self, models: list[Any], args: Any, **unused: Any) -> Generator:
        forget_checkpoints()
        return Generator(models, stored_decoding(self.folder, self.family), {**flatten(self.cfg), **flatten(args)})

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
            if self.cfg.bf16_products:
                check_has_bf16(next(model.parameters()))
            self.validator.prepare()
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
        with bf16_step(criterion, sample["target"].device) if self.cfg.bf16_products else nullcontext(criterion) as run:
            loss, size, log = super().train_step(sample, model, run, optimizer, update_num, idle)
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
        tokenize = "none" if self.cfg.eval_tokenized_bleu else self.cfg.eval_bleu_tokenizer
        if self.from_checkpoint and self.cfg.eval_comet_model and "comet" in self.metric_names():
            check_user_named("--eval-comet-model", self.cfg.eval_comet_model)
        return MetricOptions(
            language=self.folder.target_lang if tokenize in MOSES_TOKENIZERS else None,
            tokenize=tokenize,
            comet_model=self.cfg.eval_comet_model,
            device=str(self.model.device),
        )

    @cached_property
    def validator(self) -> Validator:
        defaults = self.family.default_decoding(stored_decoding(self.folder, self.family))
        decoding = read_validation_options(self.family, defaults, parse_eval_arguments(self.cfg.eval_bleu_args))
        return Validator(self.cfg, self.folder, self.datasets, decoding, self.metric_names(), self.metric_options())

    @one_line_errors()
    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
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
