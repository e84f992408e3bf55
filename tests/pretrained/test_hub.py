"""`mocamp.load` with a hub name. A tiny local model stands in for the hub."""

import pytest

import mocamp as api
from mocamp.pretrained import importing


@pytest.fixture
def expected(tiny_model):
    return api.load(tiny_model("bart-cnn")).results(["the poet"])


@pytest.fixture
def asked(expected, tiny_source, tmp_path, monkeypatch):
    """The names that the hub was asked for. It has only someone/tiny."""
    names, load_original, source = [], importing.load_original, tiny_source("bart-cnn")

    def load(name, task):
        names.append(name)
        if name != "someone/tiny":
            raise api.InputError(f"cannot load {name}")
        return load_original(str(source), task)

    monkeypatch.setattr(importing, "load_original", load)
    monkeypatch.setenv("MOCAMP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return names


def test_a_hub_name_is_imported_once(asked, expected):
    assert [api.load("someone/tiny").results(["the poet"]) for _ in range(2)] == [expected] * 2
    assert asked == ["someone/tiny"]


def test_a_mistyped_path_is_named_as_one(asked, tmp_path):
    (tmp_path / "runs").mkdir()
    for path in ("runs/modle", "modle", "./rnus/model", "a/b/c"):
        with pytest.raises(api.InputError, match="is not a model folder"):
            api.load(path)
    assert not asked
    with pytest.raises(api.InputError, match="rnus/model is no folder here"):
        api.load("rnus/model")
