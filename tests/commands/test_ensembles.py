"""Ensembles and a reranker reach every caller, and give what `fairseq-generate` gives."""

import shutil

import pytest

import mocamp as api
from mocamp.commands.export import export
from mocamp.formats.binarized import Binarized
from tests.helpers import read_lines, write_lines
from tests.runner import fairseq, mocamp


@pytest.fixture(scope="module")
def young(built, cmlm_run, data):
    """Two CMLMs that still make mistakes, so that a second opinion changes their output."""

    def make(path):
        for epoch in (2, 4):
            export(cmlm_run / f"checkpoint{epoch}.pt", data, path / str(epoch))

    return [built("young-models", make) / str(epoch) for epoch in (2, 4)]


@pytest.mark.parametrize("kind", ["ensemble", "reranker"])
def test_every_caller_decodes_alike(kind, young, teacher_model, raw, data, tmp_path):
    first, other = young[0], young[1] if kind == "ensemble" else teacher_model
    model = api.load(first, other) if kind == "ensemble" else api.load(first, reranker=other)
    texts = read_lines(raw / "test.en")
    expected = model.generate(texts)
    assert expected != api.load(first).generate(texts) and expected != api.load(other).generate(texts)

    flags = "--task cmlm --post-process sentencepiece" + " --iter-decode-with-external-reranker" * (kind == "reranker")
    assert fairseq("generate", data, flags, f"--path {first}/model.pt:{other}/model.pt").texts == expected
    assert mocamp("generate", first, f"--{kind}", other, "--input", raw / "test.en").out.splitlines() == expected

    small = shutil.copytree(data, tmp_path / "data")
    for path in data.glob("test.*-*"):
        shutil.copyfile(path, small / path.name.replace("test", "train"))
    mocamp("distill", small, "--teacher", first, f"--{kind}", other, "--out", tmp_path / "distilled")
    rows = Binarized(tmp_path / "distilled/train.en-xx.xx")
    assert [model.folder.target.decode(rows[index]) for index in range(len(rows))] == expected


def test_models_that_do_not_belong_together_are_refused(cmlm_model, teacher_model, tmp_path):
    with pytest.raises(api.InputError, match="of one kind"):
        api.load(cmlm_model, teacher_model)
    with pytest.raises(api.InputError, match="must be autoregressive"):
        api.load(teacher_model, reranker=cmlm_model)
    other = shutil.copytree(teacher_model, tmp_path / "other")
    write_lines(other / "dict.xx.txt", read_lines(other / "dict.xx.txt")[::-1])
    with pytest.raises(api.InputError, match="another dictionary"):
        api.load(cmlm_model, reranker=other)
