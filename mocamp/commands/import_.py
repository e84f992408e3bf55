"""`mocamp import`: a Hugging Face model to a model folder."""

from argparse import ArgumentParser, Namespace

from mocamp.commands.helpers.flags import add_out_flags


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as facebook/bart-base, or a folder")
    add_out_flags(parser, "MODEL")


def run(args: Namespace) -> None:
    from mocamp.pretrained.bart import import_bart

    import_bart(args.name, args.out, overwrite=args.overwrite)
