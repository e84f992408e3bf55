"""The commands around training, alone and end to end."""

import csv
import io
import json
import shutil
import subprocess
import sys

import pytest
import sentencepiece
import torch

import mocamp as api
from mocamp.commands import distill
from mocamp.commands.sweep import repeated_percent
from mocamp.families.ensemble import Ensemble
from mocamp.formats.binarized import Binarized
from mocamp.formats.checkpoint import read_checkpoint
from tests.helpers import TINY_CMLM, logged, read_lines, weights, write_lines
from tests.runner import ROOT, fairseq, mocamp


def test_from_raw_text_to_a_score(raw, data, teacher, teacher_model, tmp_path):
    distilled, run, model = tmp_path / "distilled", tmp_path / "run", tmp_path / "model"
    mocamp("distill", data, "--teacher", teacher, "--beam 2 --max-len-b 20 --out", distilled)
    rows, taught = Binarized(distilled / "train.en-xx.xx"), api.load(teacher_model)
    expected = taught.results(read_lines(raw / "train.en")[:40], beam=2, max_len_b=20)
    assert len(rows) == 1501 and [rows[index][:-1] for index in range(40)] == [r.candidates[0].ids for r in expected]
    assert (distilled / "valid.en-xx.xx.bin").read_bytes() == (data / "valid.en-xx.xx.bin").read_bytes()

    flags = "--max-epoch 3 --warmup-updates 20 --best-checkpoint-metric chrf --eval-bleu "
    flags += """--eval-bleu-args '{"iter_decode_max_iter": 2}'"""
    validated = logged(fairseq("train", distilled, TINY_CMLM, flags, "--save-dir", run).log, "valid")[-1]
    mocamp("average", run / "checkpoint_last.pt", run / "checkpoint3.pt", "--out", tmp_path / "mean.pt")
    mocamp("export", tmp_path / "mean.pt", "--data", distilled, "--out", model)
    shutil.rmtree(distilled)
    mocamp("generate", model, "--input", raw / "valid.en", "--output", tmp_path / "out")
    report = json.loads(
        mocamp("score --json --metric bleu chrf --hyp", tmp_path / "out", "--ref", raw / "valid.xx").out
    )
    assert [round(report[name], 2) for name in ("bleu", "chrf")] == [validated["bleu"], validated["chrf"]] and report[
        "bleu"
    ] > 0
    assert str(tmp_path).encode() not in (model / "model.pt").read_bytes()


def test_distill_resumes_and_shards(data, teacher, tmp_path, monkeypatch):
    def run(name, **options):
        distill.distill(data, teacher, tmp_path / name, **{"settings": {"beam": 1, "max_len_b": 20}, **options})

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return decode(*arguments)

    monkeypatch.setattr(distill, "PART_TOKENS", 3000)
    run("whole")
    calls, decode = [], Ensemble.search_rows
    monkeypatch.setattr(Ensemble, "search_rows", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run("split", shard=(1, 2))
    with pytest.raises(api.InputError, match="another teacher, data or settings"):
        run("split", settings={"beam": 2})
    run("split", shard=(2, 2))
    assert not (tmp_path / "split").exists()
    parts = len(list((tmp_path / "split.parts").glob("0*.json")))
    run("split", shard=(1, 2))
    assert parts > 2 and len(calls) == 1 + -(-1501 // (3000 * 1501 // len(Binarized(data / "train.en-xx.en").tokens)))
    assert (tmp_path / "split/train.en-xx.xx.bin").read_bytes() == (tmp_path / "whole/train.en-xx.xx.bin").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["split", "whole"]


def test_distill_adds_extra_sources(raw, data, teacher_model, tmp_path, monkeypatch):
    def run(lines, **options):
        extra, settings = write_lines(tmp_path / "extra.en", lines), {"beam": 1, "max_len_b": 20}
        distill.distill(data, teacher_model, tmp_path / "out", extra=extra, settings=settings, **options)

    monkeypatch.setattr(distill, "PART_TOKENS", 9000)
    lines, teacher = read_lines(raw / "test.en"), api.load(teacher_model)
    with pytest.raises(api.InputError, match="has no text"):
        run(["", " "])
    run(["", *lines], shard=(1, 2))
    with pytest.raises(api.InputError, match="another teacher, data or settings"):
        run(lines[1:])
    run(["", *lines], shard=(2, 2))
    sources, targets = (Binarized(tmp_path / f"out/train.en-xx.{language}") for language in ("en", "xx"))
    texts = [*read_lines(raw / "train.en"), *lines]
    assert [sources[row] for row in range(len(sources))] == teacher.folder.source.encode(texts)
    expected = [result.candidates[0].ids for result in teacher.results(lines, beam=1, max_len_b=20)]
    assert [targets[row][:-1] for row in range(1501, len(targets))] == expected


def test_average_takes_the_best_and_says_when_they_are_gone(cmlm_run, teacher, tmp_path):
    epochs = sorted(
        cmlm_run.glob("checkpoint[0-9]*.pt"), key=lambda path: read_checkpoint(path)["extra_state"]["val_loss"]
    )
    run = shutil.copytree(cmlm_run, tmp_path / "run", ignore=shutil.ignore_patterns("*_last.pt", "*_best.pt"))
    assert "no longer" not in mocamp("average", run, "--best 2 --out", tmp_path / "a.pt").err
    key = "decoder.layers.0.fc1.weight"
    torch.testing.assert_close(
        weights(tmp_path / "a.pt")[key], (weights(epochs[-1])[key] + weights(epochs[-2])[key]) / 2
    )
    assert "last_optimizer_state" not in read_checkpoint(tmp_path / "a.pt")
    (run / "checkpoint2.pt").unlink()
    assert "no longer be on disk" in mocamp("average", run, "--best 2 --out", tmp_path / "b.pt").err
    assert mocamp("average", epochs[0], teacher, "--out", tmp_path / "c.pt", check=False).refused("differ")


@pytest.mark.parametrize("kind", ["sentencepiece", "subword_nmt"])
def test_exporting_an_existing_model_with_its_tokenizer(raw, data, tmp_path, kind):
    file, texts = tmp_path / "tokenizer", read_lines(raw / "valid.en") + read_lines(raw / "valid.xx")
    if kind == "sentencepiece":
        with open(file, "wb") as out:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts), model_writer=out, vocab_size=80, minloglevel=2
            )
        processor, flag = sentencepiece.SentencePieceProcessor(str(file)), "--sentencepiece-model"

        def split(text):
            return " ".join(processor.encode(text, out_type=str))
    else:
        with open(file, "w") as out:
            pytest.importorskip("subword_nmt.learn_bpe").learn_bpe(io.StringIO("\n".join(texts)), out, 60)
        split, flag = (
            pytest.importorskip("subword_nmt.apply_bpe").BPE(io.StringIO(file.read_text())).segment,
            "--bpe-codes",
        )
    for language in ("en", "xx"):
        write_lines(tmp_path / f"text.{language}", map(split, read_lines(raw / f"valid.{language}")))
    folder, checkpoint = tmp_path / "bin", tmp_path / "checkpoint_last.pt"
    fairseq(
        "preprocess",
        "-s en -t xx",
        "--trainpref",
        tmp_path / "text",
        "--validpref",
        tmp_path / "text",
        "--destdir",
        folder,
    )
    fairseq("train", folder, TINY_CMLM, "--max-update 9 --warmup-updates 1 --save-interval 9 --save-dir", tmp_path)
    expected = fairseq(
        "generate", folder, f"--task cmlm --gen-subset valid --post-process {kind} --path", checkpoint
    ).texts

    export = ("export", checkpoint, "--data", folder, "--out", tmp_path / "model")
    assert mocamp(*export, check=False).refused(flag)
    assert mocamp(*export, "--sentencepiece-model", data / "sentencepiece.model", check=False).refused("does not match")
    mocamp(*export, flag, file)
    file.unlink()
    assert api.load(tmp_path / "model").generate(read_lines(raw / "valid.en")) == expected


def test_stock_fairseq_opens_an_exported_transformer(teacher_model, data, teacher, stock_plugin):
    flags = "--required-batch-size-multiple 1 --path"
    exported = fairseq("generate", data, flags, teacher_model / "model.pt", plugin=stock_plugin)
    assert exported.lines("H") == fairseq("generate", data, flags, teacher).lines("H")


def test_sweep(raw, cmlm_model, teacher_model, tmp_path):
    files = ("--source", raw / "test.en", "--ref", raw / "test.xx", "--out")
    outcome = mocamp(
        "sweep", cmlm_model, *files, tmp_path / "a", "--passes 1 4 --lengths 1 3 --beams 2 --against", teacher_model
    )
    tables = {path.stem: list(csv.DictReader(read_lines(path))) for path in (tmp_path / "a").glob("*.csv")}
    assert len(tables) == 5 and all((tmp_path / f"a/{name}.png").read_bytes()[1:4] == b"PNG" for name in tables)
    hypotheses = mocamp("generate", cmlm_model, "--passes 4 --lengths 3 --input", raw / "test.en").out
    bleu = json.loads(mocamp("score --json --ref", raw / "test.xx", stdin=hypotheses).out)["bleu"]
    assert float(tables["quality_speed"][3]["bleu"]) == round(bleu, 2) and tables["quality_speed"][4]["beam"] == "2"
    assert sum(int(row["sentences"]) for row in tables["target_length"] if row["passes"] == "4") == 21
    assert (
        tables["length_beam"][-1]["gold_length_in_beam_percent"] == "100.0" and "Recommended: --passes" in outcome.out
    )
    assert "Recommended: --beam" in mocamp("sweep", teacher_model, *files, tmp_path / "b", "--beams 1").out
    assert repeated_percent([[4, 4, 5], [5, 6, 6, 6, 7]]) == 37.5


def test_score_compares_systems_and_needs_no_torch(raw, tmp_path):
    worse = write_lines(tmp_path / "worse", [line.replace("ga", "x") for line in read_lines(raw / "test.xx")])
    program = (
        "import sys; from mocamp.commands.main import main; main(); assert not {'torch', 'fairseq'} & set(sys.modules)"
    )
    flags = [
        "score",
        "--json",
        "--hyp",
        raw / "test.xx",
        "--ref",
        raw / "test.xx",
        "--baseline",
        worse,
        "--metric",
        "bleu",
        "rouge",
    ]
    report = json.loads(subprocess.check_output([sys.executable, "-c", program, *flags], cwd=ROOT))
    assert report["rougeLsum"] == 100 > report["baseline"]["rougeLsum"] and report["p_values"]["bleu"] < 0.01
    assert mocamp("score --hyp", worse, "--ref", raw / "valid.xx", check=False).refused("29 lines", "21")
