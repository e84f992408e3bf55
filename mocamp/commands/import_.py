"""`mocamp import`: a Hugging Face model, or one of fairseq's archives, to a model folder."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mocamp.commands.decoding_flags import add_setting_flags, decoding_changes
from mocamp.commands.helpers.flags import add_choice_flags, add_out_flags, add_tokenizer_flags
from mocamp.errors import InputError
from mocamp.settings import flag

STORED_SETTINGS = (
    "beam",
    "passes",
    "lengths",
    "length_penalty",
    "no_repeat_ngram",
    "min_len",
    "max_len_a",
    "max_len_b",
)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as google-t5/t5-small, a folder, or a fairseq checkpoint")
    add_out_flags(parser, "MODEL")
    parser.add_argument("--task", help="take the prefix and the settings of a task, such as T5's summarization")
    add_choice_flags(parser)
    add_tokenizer_flags(parser, "for a fairseq model whose folder lacks it")
    add_setting_flags(parser.add_argument_group("decoding", "These replace the model's defaults."), STORED_SETTINGS)


def run(args: Namespace) -> None:
    from mocamp.pretrained.fairseq_archives import import_archive, is_archive
    from mocamp.pretrained.importing import Choices, import_model

    languages, decoding = (args.source_lang, args.target_lang), decoding_changes(args)
    if is_archive(Path(args.name)):
        _refuse(args, ("task", "prefix"), "Hugging Face")
        import_archive(
            Path(args.name),
            args.out,
            languages=languages,
            decoding=decoding,
            sentencepiece_model=args.sentencepiece_model,
            bpe_codes=args.bpe_codes,
            overwrite=args.overwrite,
        )
    else:
        _refuse(args, ("sentencepiece_model", "bpe_codes"), "fairseq")
        choices = Choices(task=args.task, prefix=args.prefix, languages=languages, decoding=decoding)
        import_model(args.name, args.out, choices, overwrite=args.overwrite)


def _refuse(args: Namespace, names: tuple[str, ...], maker: str) -> None:
    """Refuse the flags that only the other maker's models take."""
    for name in names:
        if getattr(args, name) is not None:
            raise InputError(f"{flag(name)} is for a {maker} model, and {args.name} is not one; leave it out")
