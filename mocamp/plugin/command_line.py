"""How a task reads a fairseq command line: the defaults that it chooses, and the checks that come before any work."""

from argparse import ArgumentParser, Namespace
from typing import Any, ClassVar

from fairseq.tasks.translation import TranslationTask

from mocamp.decoding import Decoding, parse_eval_arguments
from mocamp.errors import InputError
from mocamp.families.base import Ability, Family
from mocamp.formats.architecture import family_in
from mocamp.formats.checkpoint import check_belongs, section
from mocamp.formats.trained import stored_decoding
from mocamp.plugin import patches
from mocamp.plugin.data import check_shards, open_folder
from mocamp.plugin.flags import is_generating, is_interactive, is_training, with_adam
from mocamp.plugin.generation import (
    generation_defaults,
    read_options,
    read_validation_options,
)
from mocamp.plugin.interactive import wants_folder_tokenizer
from mocamp.plugin.ranks import hide_gpus, rank_defaults, split_input_by_shard
from mocamp.plugin.refusals import check_stock_flags, check_unknown_words
from mocamp.plugin.start import (
    checkpoint_to_load,
    checkpoints_to_decode,
    inherited_arguments,
    is_finished,
    read_once,
)
from mocamp.plugin.validation import metric_for
from mocamp.symbols import BOS


class CommandLineTask(TranslationTask):
    """The part of a task that runs while fairseq parses its flags, before there is any task object."""

    name: ClassVar[str]  # of the task, and of its criterion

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
            if args.arch in family.presets and not hasattr(args, "decoder_embed_dim"):
                own["share_all_embeddings"] = folder.source.symbols == folder.target.symbols
            chosen.update({"criterion": cls.name, **rank_defaults(args), **own, **inherited_arguments(args)})
        elif is_generating(args):
            chosen.update(generation_defaults(family.default_decoding(stored_decoding(folder, family))))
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
        if BOS in folder.target.prefix and Ability.WRITE_BOS not in family.abilities:
            raise InputError(
                f"{folder.path} has BART's tokenizer, whose <s> {family.description} cannot write; "
                "run mocamp prepare without --tokenizer-from"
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
            patches.load_batches_without_gpus()

    @classmethod
    def own_scores(cls, args: Namespace, family: Family) -> list[str]:
        """List the validation scores that need no decoding."""
        return ["loss", *family.logged, *(["ppl"] if "nll_loss" in family.logged else [])]
