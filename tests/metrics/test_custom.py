"""A user's metric may read the source, and may take a whole batch."""

import json

import pytest

from mocamp.errors import InputError
from mocamp.metrics import build_metric, reads_source
from mocamp.metrics.base import Comparison
from tests.helpers import write_lines
from tests.metrics.users_metrics import calls
from tests.runner import mocamp

MODULE = "tests.metrics.users_metrics"
BATCH = [Comparison(["a", "bb"], ["r", "rrr"], "s"), Comparison([], ["r"], "ss"), Comparison(["ccc"], ["rr"], "ssss")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_hypothesis_meets_its_own_source_and_its_best_reference():
    for name in ("lengths", "lengths_at_once"):
        assert build_metric(f"{MODULE}:{name}", []).judge(BATCH) == [[131, 132], [], [423]]
    assert len(calls()) == 1


def test_a_function_that_works_with_two_texts_gets_no_more():
    assert not reads_source(f"{MODULE}:with_a_default")
    assert build_metric(f"{MODULE}:with_a_default", []).judge(BATCH) == [[7, 7], [], [7]]


@pytest.mark.parametrize(
    ("name", "message"),
    [("one_score", "1 scores for 5"), ("no_list", "a list"), ("no_number", "gave None"), ("json", "not a function")],
)
def test_a_metric_of_the_wrong_shape_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        build_metric(f"{MODULE}:{name}", []).judge(BATCH)


def test_score_reads_the_sources(tmp_path):
    write_lines(tmp_path / "hyp", ["a", "bbb"])
    write_lines(tmp_path / "old", ["a", "b"])
    write_lines(tmp_path / "test.tsv", ["English\tGerman", "ss\tr", "ssss\trrr"])
    flags = f"score --hyp hyp --baseline old --ref test.tsv --ref-column German --metric {MODULE}:lengths_at_once"
    report = json.loads(mocamp(flags, "--json --source test.tsv --source-column English").out)
    assert (report["metric"], report["baseline"]["metric"], len(calls())) == (322, 321, 1)
    assert mocamp("score --hyp hyp --ref old --metric comet", check=False).refused("comet", "--source")
