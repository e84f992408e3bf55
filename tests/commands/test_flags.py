"""Parsing the command line."""

import subprocess
import sys

import pytest

from mocamp.commands.main import parse
from tests.runner import ROOT


def test_help_needs_neither_torch_nor_numpy():
    program = """
import contextlib, sys
from mocamp.commands.main import COMMANDS, main
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name.removesuffix("_"), "--help"])
    assert not {"torch", "numpy"} & set(sys.modules), name
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert "--passes" in printed and "--vocab-size" in printed


def test_a_repeated_list_adds_up():
    args = parse(["score", "--ref", "a", "--ref", "b", "--metric", "rouge", "--metric", "chrf"])
    assert [path.name for path in args.ref] == ["a", "b"] and args.metric == ["rouge", "chrf"]
    assert parse(
        ["sweep", "M", "--source", "a", "--ref", "b", "--out", "c", "--passes", "1", "2", "--passes", "4"]
    ).passes == [1, 2, 4]


@pytest.mark.parametrize(
    "line",
    [
        "generate M --input a --input b",
        "generate M --passes 1 --passes 2",
        "score --ref a --hyp b --hyp c",
        "prepare --out d --valid a b --train a b --train c d",
        "export M --out d --bpe-codes a --bpe-codes b",
    ],
)
def test_any_other_repeated_flag_is_refused(line, capsys):
    with pytest.raises(SystemExit):
        parse(line.split())
    assert "given twice" in capsys.readouterr().err
