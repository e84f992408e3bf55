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
from mocamp.families.registry import FAMILIES
from tests.driver_faults import fork_fairseq
from tests.helpers import logged
from tests.runner import ROOT, fairseq, mocamp

# Each may import only from those before it.
LAYERS = "errors symbols settings decoding metrics nn families moca formats pretrained api plugin commands"
LAYERS = LAYERS.split()
STARTUP_FILES = {"mocamp_startup.py", "mocamp_startup.pth"}


def test_the_demo_runs_both_commands_and_keeps_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = mocamp("demo --updates 4", prelude=fork_fairseq)
    assert "== mocamp train" in outcome.out and "== mocamp calibrate" in outcome.out and "4/4 updates" in outcome.err
    assert re.search(r"one-pass translator gets \d+ of 200", outcome.out)
    next_command = outcome.out.splitlines()[-1].partition("| mocamp")[2]
    assert mocamp(next_command, stdin="the old fox greets a queen\n").out.count("\n") == 1
    assert mocamp("demo --out", next(tmp_path.iterdir()), check=False).refused("new or empty")


def test_the_wheel_holds_every_module(tmp_path):
    for name in ("pyproject.toml", "README.md", "LICENSE", *STARTUP_FILES):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "mocamp", tmp_path / "mocamp")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    packed = set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())
    assert {os.path.relpath(path, ROOT) for path in ROOT.glob("mocamp/**/*.py")} <= packed
    assert packed >= STARTUP_FILES


def test_imports_point_one_way_and_only_the_plugin_knows_fairseq():
    for path in ROOT.glob("mocamp/**/*.py"):
        layer = path.relative_to(ROOT / "mocamp").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if layer in LAYERS and isinstance(node, ast.Import | ast.ImportFrom):
                package, _, rest = (getattr(node, "module", None) or node.names[0].name).partition(".")
                assert package != "fairseq" or layer == "plugin", path
                if package == "mocamp" and rest:
                    assert LAYERS.index(rest.partition(".")[0]) <= LAYERS.index(layer), (path, rest)


def questions_about_families(source):
    """List the places where code imports a concrete family, or tests a model's class or kind."""
    folders = {type(family).__module__.rpartition(".")[0] for family in FAMILIES}
    classes = {cls.__name__ for family in FAMILIES for cls in (type(family), family.network_class)} | {"Family"}
    names = {family.name for family in FAMILIES}

    def asks(node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [".".join(filter(None, [getattr(node, "module", None), one.name])) for one in node.names]
            return any(f"{module}.".startswith(f"{folder}.") for module in modules for folder in folders)
        words = set(re.findall(r"\w+", ast.unparse(node))) if isinstance(node, ast.Call | ast.Compare) else set()
        if isinstance(node, ast.Call):
            return ast.unparse(node.func) in ("isinstance", "issubclass") and bool(words & classes)
        return bool((words & names and words & {"family", "arch"}) or (words & classes and "type" in words))

    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if asks(node)]


def test_only_the_families_and_their_registry_know_which_family_a_model_has():
    for path in ROOT.glob("mocamp/**/*.py"):
        in_a_family = path.parent.parent == ROOT / "mocamp/families"
        if not in_a_family and path != ROOT / "mocamp/families/registry.py":
            assert questions_about_families(path.read_text(encoding="utf-8")) == [], path


@pytest.mark.parametrize(
    "source",
    [
        "from mocamp.families.cmlm.network import Cmlm",
        "from mocamp.families import aligned",
        "import mocamp.families.autoregressive.search",
        "isinstance(network, Transformer)",
        "type(network) is Cmlm",
        "family.name == 'aligned'",
    ],
)
def test_a_question_about_a_family_is_noticed(source):
    assert questions_about_families(source)


def test_a_model_folder_of_format_1_gives_what_it_always_gave():
    fixture = ROOT / "tests/fixtures/format-1"
    expected = json.loads((fixture / "expected.json").read_text())
    assert api.load(fixture / "model", device="cpu").generate(expected) == list(expected.values())


@pytest.mark.parametrize("task", ["cmlm", "moca"])
def test_a_run_of_format_1_is_validated_exported_and_carried_on(task, stored):
    run = json.loads((stored / "runs.json").read_text())[task]
    last = f"{task}-run/checkpoint_last.pt"
    (record,) = logged(fairseq("validate", "data", f"--task {task} --path {last}").log, "valid")
    assert record["loss"] == pytest.approx(run["loss"], abs=0.002)
    mocamp(f"export {last} --data data --out exported")
    log = fairseq("train", "data", run["flags"], f"--save-dir {task}-run --max-update 4 --log-interval 1").log
    assert [record["num_updates"] for record in logged(log, "train_inner")] == [3, 4]
    assert "the starting model has" not in log
