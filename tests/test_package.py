"""The demo, the wheel, the layering and the stored format."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import mocamp as api
from tests.helpers import logged
from tests.runner import ROOT, fairseq, mocamp

# Each may import only from those before it.
LAYERS = "errors symbols settings decoding metrics nn families moca formats pretrained api plugin commands"
LAYERS = LAYERS.split()


def test_the_demo_trains_decodes_and_traces(tmp_path):
    out = mocamp("demo --updates 10 --out", tmp_path / "demo").out
    assert "toy corpus" in out and re.search(r"T = 4: \d+ of 200", out) and "\npass 2 " in out
    assert mocamp("demo --out", tmp_path / "demo", check=False).refused("new or empty")


def test_the_wheel_holds_every_module(tmp_path):
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "mocamp", tmp_path / "mocamp")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    packed = set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())
    assert {os.path.relpath(path, ROOT) for path in ROOT.glob("mocamp/**/*.py")} <= packed


def test_imports_point_one_way_and_only_the_plugin_knows_fairseq():
    for path in ROOT.glob("mocamp/**/*.py"):
        layer = path.relative_to(ROOT / "mocamp").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if layer in LAYERS and isinstance(node, ast.Import | ast.ImportFrom):
                package, _, rest = (getattr(node, "module", None) or node.names[0].name).partition(".")
                assert package != "fairseq" or layer == "plugin", path
                if package == "mocamp" and rest:
                    assert LAYERS.index(rest.partition(".")[0]) <= LAYERS.index(layer), (path, rest)


def test_a_model_folder_of_format_1_gives_what_it_always_gave():
    fixture = ROOT / "tests/fixtures/format-1"
    expected = json.loads((fixture / "expected.json").read_text())
    assert api.load(fixture / "model", device="cpu").generate(expected) == list(expected.values())


@pytest.mark.parametrize("task", ["cmlm", "moca"])
def test_a_run_of_format_1_is_validated_exported_and_carried_on(task, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored"))
    run = json.loads((tmp_path / "stored/runs.json").read_text())[task]
    last = f"{task}-run/checkpoint_last.pt"
    (record,) = logged(fairseq("validate", "data", f"--task {task} --path {last}").log, "valid")
    assert record["loss"] == pytest.approx(run["loss"], abs=0.002)
    mocamp(f"export {last} --data data --out exported")
    log = fairseq("train", "data", run["flags"], f"--save-dir {task}-run --max-update 4 --log-interval 1").log
    assert [record["num_updates"] for record in logged(log, "train_inner")] == [3, 4]
    assert "the starting model has" not in log
