"""The commands and flags that the manual shows."""

import re
import shutil

import pytest

from tests.helpers import read_lines
from tests.runner import ROOT, fairseq, mocamp

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT = "--max-update 1 --warmup-updates 1 --batch-size 2 --batch-size-valid 29"


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [line.split("  #")[0] for line in lines if line.startswith(("mocamp ", "fairseq-"))]


def run(line):
    """Training is cut short, and the plugin is found wherever the tests run."""
    program, first, rest = line.replace("--user-dir mocamp", "").split(" ", 2)
    if program == "mocamp":
        return mocamp(first, rest)
    return fairseq(program.removeprefix("fairseq-"), first, rest, SHORT * (program == "fairseq-train"))


def test_the_readme_from_top_to_bottom(raw, teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in raw.iterdir():
        shutil.copy(path, path.name.replace(".xx", ".de"))
    shutil.copy(teacher, "teacher.pt")
    logs = [run(line.replace("cmlm_tiny", "cmlm_tiny --max-target-positions 24")).log for line in commands(PAGES[0])]
    assert len(read_lines(tmp_path / "test.hyp")) == 21 and "the starting model has" in logs[-1]


@pytest.mark.parametrize("page", ["mask-predict.md", "moca.md"])
def test_the_commands_of_each_method(page, data, cmlm, teacher, teacher_model, tmp_path, monkeypatch):
    names = {"DATA": data, "CKPT": teacher if page == "moca.md" else cmlm, "CMLM": cmlm, "ARCH": "transformer"}
    names.update(TEACHER=teacher_model, cmlm_base="cmlm_tiny")
    lines = commands(ROOT / "docs" / page)
    monkeypatch.chdir(tmp_path)
    for index, line in enumerate(lines):
        line = re.sub(rf"\b({'|'.join(names)})\b", lambda name: str(names[name[1]]), line)
        run(line + f" --save-dir run{index}" * line.startswith("fairseq-train"))
    assert len(lines) > 1 and list(tmp_path.glob("run*/checkpoint_last.pt"))


def test_our_flags_and_their_documentation_agree():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("mocamp/plugin/*.py"))
    options = re.findall(r"^    ((?:cmlm|moca)_\w+): .* = option\(", source, re.MULTILINE)
    defined = {f"--{name.replace('_', '-')}" for name in options} | set(re.findall(r'argument\("(--[\w-]+)', source))
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert set(re.findall(r"--(?:cmlm|moca|apply)-[\w-]+", manual)) == defined


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("examples/**/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], page
