"""`mocamp import`: a Hugging Face model to a model folder."""

from argparse import ArgumentParser, Namespace

from mocamp.commands.decoding_flags import add_setting_flags, decoding_changes
from mocamp.commands.helpers.flags import add_choice_flags, add_out_flags

STORED_SETTINGS = ("beam", "length_penalty", "no_repeat_ngram", "min_len", "max_len_a", "max_len_b")


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as google-t5/t5-small, or a folder")
    add_out_flags(parser, "MODEL")
    parser.add_argument("--task", help="take the prefix and the settings of a task, such as T5's summarization")
    add_choice_flags(parser)
    add_setting_flags(parser.add_argument_group("decoding", "These replace the model's defaults."), STORED_SETTINGS)


def run(args: Namespace) -> None:
    from mocamp.pretrained.importing import Choices, import_model

    languages = (args.source_lang, args.target_lang)
    choices = Choices(task=args.task, prefix=args.prefix, languages=languages, decoding=decoding_changes(args))
    import_model(args.name, args.out, choices, overwrite=args.overwrite)
