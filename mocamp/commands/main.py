"""Parse, run, and turn a failure into one line."""

import logging
import os
import sys
from collections.abc import Sequence

from mocamp.commands.parser import build_parser
from mocamp.errors import InputError


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    logger, handler = logging.getLogger("mocamp"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except InputError as error:
        sys.exit(f"mocamp: error: {error}")
    except OSError as error:
        sys.exit(f"mocamp: error: {error.filename or 'the output'}: {error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
