"""The `mocamp` command: a module for each command, with its flags.

A command's module has `add_flags(parser)` and `run(args)`. It imports torch and numpy only inside its functions, so
that `--help` and a mistyped flag are answered at once.
"""
