"""Run the real commands, each in a process of its own, forked from one that has already imported fairseq."""

import importlib
import multiprocessing
import os
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["pytest", "fairseq.options", "fairseq.trainer", "torch._dynamo", "sacrebleu", "sentencepiece"]
)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def log(self):
        return self.out + self.err

    def lines(self, kind):
        """fairseq's `H-`, `P-` or other lines, as {id: [fields, ...]}."""
        found = {}
        for line in self.out.split("\n"):
            if line.startswith(f"{kind}-"):
                name, *fields = line.split("\t")
                found.setdefault(name[2:], []).append(fields)
        return found

    @property
    def texts(self):
        found = self.lines("H")
        return [found[str(index)][0][1] for index in range(len(found))]

    def refused(self, *words):
        """Whether it failed with one line that has these words."""
        errors = [line for line in self.err.splitlines() if line.startswith("mocamp: error: ")]
        assert self.code and len(errors) == 1 and "Traceback" not in self.err, self.err[-2000:]
        assert all(word in errors[0] for word in words), errors[0]
        return True


def _main(module, function, argv, folder, prelude):
    import atexit

    for descriptor, name in enumerate(("in", "out", "err")):
        os.dup2(os.open(folder / name, os.O_RDWR), descriptor)
    sys.stdin, sys.argv = open(0, closefd=False, encoding="utf-8"), argv  # noqa: SIM115
    multiprocessing.set_start_method(None, force=True)  # as in a process started from a shell
    atexit._clear()
    import logging

    logging.root.handlers.clear()
    try:
        main = getattr(importlib.import_module(module), function)
        if prelude:
            prelude()
        main()
    finally:
        atexit._run_exitfuncs()


def split(words):
    """Strings are split as a shell would, and paths are passed whole."""
    return [part for word in words for part in (shlex.split(word) if isinstance(word, str) else [str(word)])]


def _run(module, function, words, stdin, check, prelude):
    argv = [module, *split(words)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stream, content in (("in", stdin), ("out", b""), ("err", b"")):
            (folder / stream).write_bytes(content if isinstance(content, bytes) else content.encode())
        process = CONTEXT.Process(target=_main, args=(module, function, argv, folder, prelude))
        process.start()
        process.join()
        outcome = Outcome(process.exitcode, *((folder / stream).read_bytes().decode() for stream in ("out", "err")))
    assert not check or outcome.code == 0, outcome.err[-3000:]
    return outcome


def fairseq(command, *words, stdin="", check=True, plugin=True, cpu=True, prelude=None):
    """`fairseq-COMMAND`. `prelude` is called in its process first."""
    extra = ["--user-dir", ROOT / "mocamp"] if plugin is True else ["--user-dir", plugin] if plugin else []
    workers = [] if command == "preprocess" else ["--num-workers 0 --log-format json", "--cpu" * cpu]
    return _run(f"fairseq_cli.{command}", "cli_main", [words[0], *extra, *workers, *words[1:]], stdin, check, prelude)


def parsed(command, *words):
    """The flags of `fairseq-COMMAND` after their defaults and checks. It does no work, so it runs in this process."""
    from fairseq import options

    importlib.import_module("mocamp.plugin")
    kinds = {"train": "training", "validate": "validation", "generate": "generation"}
    parser = getattr(options, f"get_{kinds.get(command, 'interactive_generation')}_parser")()
    return options.parse_args_and_arch(parser, split(words))


def refusal(command, *words):
    """The one line with which `fairseq-COMMAND` refuses these flags before any work."""
    with pytest.raises(SystemExit, match=r"^mocamp: error: .*$") as caught:
        parsed(command, *words)
    return str(caught.value)


def mocamp(*words, stdin="", check=True, prelude=None):
    return _run("mocamp.commands.main", "main", words, stdin, check, prelude)
