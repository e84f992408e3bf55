"""The commands and flags that the manual shows."""

import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mocamp.commands.helpers.toy import toy_corpus
from tests.driver_faults import fork_fairseq
from tests.helpers import read_lines, write_lines
from tests.runner import ROOT, fairseq, mocamp, split

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT = "--max-update 1 --warmup-updates 1 --batch-size 2 --batch-size-valid 29"
SHORT_DRIVE = "--cpu --max-update 2 --max-tokens 256"


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [line.split("  #")[0] for line in lines if line.startswith(("mocamp ", "fairseq-"))]


def run(line):
    """Training is cut short, and the plugin is found wherever the tests run."""
    program, first, rest = line.replace("--user-dir mocamp", "").split(" ", 2)
    if first in ("train", "calibrate"):
        return mocamp(first, rest, SHORT_DRIVE, prelude=fork_fairseq)
    if program == "mocamp":
        return mocamp(first, rest)
    return fairseq(program.removeprefix("fairseq-"), first, rest, SHORT * (program == "fairseq-train"))


def test_the_readme_from_top_to_bottom(raw, teacher, tiny_source, tmp_path, monkeypatch):
    """Tiny models and toy text stand under the names that the page uses."""
    monkeypatch.chdir(tmp_path)
    for path in raw.iterdir():
        shutil.copy(path, path.name.replace(".xx", ".de"))
    shutil.copy(teacher, "teacher.pt")
    shutil.copytree(tiny_source("flan-t5"), "google/flan-t5-small")
    pairs = [(pair.source, pair.targets[0]) for pair in toy_corpus(20, seed=0)]
    write_lines(Path("corpus.tsv"), map("\t".join, pairs))
    write_lines(Path("dialogues.csv"), map(",".join, pairs))

    lines = commands(PAGES[0])
    limited = (re.sub(r"(cmlm_tiny|--out translator)$", r"\1 --max-target-positions 24", line) for line in lines)
    logs = "".join(run(line).log for line in limited)
    assert len(read_lines(tmp_path / "test.hyp")) == 21 and "the starting model has" in logs
    assert Path("translator/model.pt").exists() and Path("summarizer/model.safetensors").exists()
    assert commands(ROOT / "docs/quick-start.md") == lines[:2]


@pytest.mark.parametrize("page", ["one-pass.md", "mask-predict.md", "moca.md"])
def test_the_commands_of_each_method(
    page, data, raw, cmlm, teacher, teacher_model, aligned_model, tmp_path, monkeypatch
):
    names = {"DATA": data, "CKPT": teacher if page == "moca.md" else cmlm, "CMLM": cmlm, "ARCH": "transformer"}
    names.update(TEACHER=teacher_model, cmlm_base="cmlm_tiny", ALIGNED=aligned_model)
    shutil.copy(raw / "test.en", tmp_path)
    lines = commands(ROOT / "docs" / page)
    monkeypatch.chdir(tmp_path)
    for index, line in enumerate(lines):
        line = re.sub(rf"\b({'|'.join(names)})\b", lambda name: str(names[name[1]]), line)
        run(line + f" --save-dir run{index}" * line.startswith("fairseq-train"))
    assert len(lines) > 1 and list(tmp_path.glob("run*/checkpoint_last.pt"))


def test_the_manual_of_commands(
    raw, data, cmlm_run, teacher, cmlm_model, teacher_model, request, tmp_path, monkeypatch
):
    """Each command has a folder of its own, with every file that the page names."""
    small = shutil.copytree(data, tmp_path / "small")
    for path in small.glob("valid.*-*"):
        shutil.copyfile(path, small / path.name.replace("valid", "train"))
    files = {f"{split}.en": raw / "test.en" for split in ("train", "valid", "test")}
    files |= {path.name.replace(".xx", ".de"): raw / "test.xx" for path in raw.glob("*.xx")}
    files |= dict.fromkeys(("ref1.de", "ref2.de", "test.hyp", "new.hyp", "old.hyp"), raw / "test.xx")
    files |= {"train.jsonl": data / "test.jsonl", "valid.jsonl": data / "valid.jsonl", "DATA": small, "CKPT": teacher}
    files |= {"a.pt": teacher, "b.pt": teacher, "RUN": cmlm_run, "MODEL": cmlm_model, "TEACHER": teacher_model}
    lines = commands(ROOT / "docs/commands.md")
    for index, line in enumerate(lines):
        if "bart" in line or "--format hf" in line:
            bart = tmp_path / str(index - 1) / "MODEL"  # the line before imported it
            line = line.replace("facebook/bart-base", str(request.getfixturevalue("bart_source")))
            line = line.replace("export MODEL", f"export {bart}")
        output = re.findall(r"--out(?:put)? (\S+)", line)
        (folder := tmp_path / str(index)).mkdir()
        for name in files.keys() - output:
            (folder / name).symlink_to(files[name])
        monkeypatch.chdir(folder)
        outcome = run(line)
        assert (folder / output[0]).exists() if output else "bleu" in outcome.out, line
    assert len(lines) > 10


@pytest.mark.parametrize("training", ["cmlm"], indirect=True)
def test_the_command_for_several_machines(training, tmp_path):
    """Two launchers on this machine stand for them, with one worker each."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"127.0.0.1:{free.getsockname()[1]} --local-addr 127.0.0.1"
    page = (ROOT / "docs/long-runs.md").read_text(encoding="utf-8").replace("\\\n", " ")
    line = re.search(r"^torchrun .*", page, re.MULTILINE)[0].replace("FIRST_HOST:29400", endpoint)
    for old, new in (("node 8", "node 1"), ("DATA", training[0]), ("dir mocamp", f"dir {ROOT / 'mocamp'}")):
        line = line.replace(old, str(new))
    flags = "--cpu --fp16-no-flatten-grads --fp16-init-scale 4 --num-workers 0 --max-update 2"
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda _: subprocess.run(split([line, *training[1:], flags]), **options), range(2)))
    assert [one.returncode for one in done] == [0, 0], [one.stderr[-2000:] for one in done]
    assert "training on 2 devices" in "".join(one.stdout for one in done)
    assert (tmp_path / "checkpoints/checkpoint_last.pt").exists()


def test_our_flags_and_their_documentation_agree():
    shown = "".join(
        fairseq("train", "--help", f"--task {task} --arch {arch}").out
        for task, arch in (("moca", "cmlm_tiny"), ("cmlm", "aligned_tiny"))
    )
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    ours = re.compile(r"--(?:cmlm|moca|apply|aligned|folder)-[\w-]+")
    assert set(ours.findall(manual)) == set(ours.findall(shown))


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("examples/**/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], page
