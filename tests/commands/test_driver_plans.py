"""What `mocamp train` and `mocamp calibrate` choose and refuse before any training."""

import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from mocamp.commands.driver import progress
from mocamp.commands.driver.corpus import Corpus
from mocamp.commands.driver.flags import last_value
from mocamp.commands.driver.log import Point
from mocamp.commands.driver.plan import plan_calibration, plan_translator, with_budget
from mocamp.commands.driver.tuning import Search, best_search
from mocamp.commands.driver.work import claimed
from mocamp.commands.helpers.splicing import splice
from mocamp.commands.main import parse
from mocamp.errors import InputError
from mocamp.formats.text import read_pairs
from tests.helpers import write_lines

# The flags that the figures in docs/results.md were measured with.
STUDENT = (
    "--task cmlm --arch aligned_tiny --lr-scheduler polynomial_decay --validate-interval 1000 --save-interval 1000"
)
TEACHER = "--task seq2seq --arch teacher_tiny --lr-scheduler polynomial_decay"
OVERLAP = "--warmup-updates 20 --aligned-overlap --lr 0.0005"
MULTI30K = [
    f"{TEACHER} --validate-interval 2 --save-interval 2 --max-update 6000 --total-num-update 6000 --warmup-updates 800",
    f"""{STUDENT} --max-update 7000 --total-num-update 7000 --warmup-updates 200
    --save-interval-updates 1750 --keep-interval-updates 1""",
    f"{STUDENT} --max-update 500 --total-num-update 500 {OVERLAP}",
]
EVEN_STUDENT = f"{STUDENT} --encoder-layers 3 --decoder-layers 3 --max-tokens 1536"
ENGLISH_CHINESE = [
    f"""{TEACHER} --encoder-layers 2 --decoder-layers 2 --max-tokens 1536 --lr 0.005 --validate-interval 3
    --save-interval 3 --max-update 2000 --total-num-update 2000 --warmup-updates 400""",
    f"""{EVEN_STUDENT} --max-update 5000 --total-num-update 5000 --warmup-updates 200
    --save-interval-updates 1250 --keep-interval-updates 1""",
    f"{EVEN_STUDENT} --max-update 358 --total-num-update 358 {OVERLAP}",
]


def settings(words):
    return sorted(part.strip() for part in " ".join(words).split("--"))


def run(line):
    args = parse(shlex.split(line))
    args.run(args)


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Work beside `pairs.tsv`, which has no header, and two targets for each of 50 sources."""
    monkeypatch.chdir(tmp_path)
    return write_lines(Path("pairs.tsv"), [f"source {index // 2}\ttarget {index}" for index in range(100)])


@pytest.mark.parametrize(
    ("pairs", "characters", "measured", "splices"),
    [(28_500, 3_700_000, MULTI30K, 5), (22_400, 900_000, ENGLISH_CHINESE, 6)],
)
@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_two_measured_corpora_get_their_settings(pairs, characters, measured, splices, on_gpu):
    plan = plan_translator(pairs, characters, on_gpu=on_gpu)
    chosen = [settings(schedule.words()) for schedule in (plan.teacher, plan.student, plan.overlap)]
    assert chosen == [settings(flags.split()) for flags in measured] and plan.splices == splices


def test_multi30k_as_one_table_gets_the_recipes_vocabulary(corpora, table, capsys):
    files = [corpora / f"multi30k/train.{language}.gz" for language in ("en", "de")]
    write_lines(table, ["\t".join(pair) for pair in read_pairs(files, ["source", "target"])])
    run("train pairs.tsv --out model --dry-run")
    printed = capsys.readouterr()
    assert "--vocab-size=4000" in printed.out and "--max-update 6000" in printed.out and "up to 5 spl" in printed.out


def test_only_a_large_corpus_on_a_gpu_gets_the_base_sizes():
    on_gpu, on_cpu = (plan_translator(4_000_000, 10**9, on_gpu=has_gpu) for has_gpu in (True, False))
    assert "aligned_base" in on_gpu.student.words() and "--lr" not in on_gpu.student.words() and not on_gpu.splices
    assert "aligned_tiny" in on_cpu.student.words() and on_cpu.student.updates == 70_000


@pytest.mark.parametrize("has_teacher", [False, True])
def test_a_budget_is_shared_among_the_stages_that_run(has_teacher):
    plan = with_budget(plan_translator(29_000, 3_700_000, on_gpu=False), 10, has_teacher=has_teacher)
    seconds = [plan.distill_seconds, plan.student.seconds, plan.overlap.seconds]
    assert sum(seconds) + (0 if has_teacher else plan.teacher.seconds) == pytest.approx(600)


@pytest.mark.parametrize(("updates", "validations"), [(20, 2), (500, 5), (2000, 10)])
def test_a_short_calibration_is_not_spent_on_validating(updates, validations):
    words = plan_calibration(10**6, "rouge", updates=updates).words()
    assert int(last_value(words, "--save-interval-updates")) * validations == updates


@pytest.mark.parametrize(
    ("own", "score", "chosen"),
    [
        ((5, 1.0), lambda beam, penalty: -abs(penalty - 1.45), (5, 1.5)),
        ((5, 1.0), lambda beam, penalty: -abs(penalty - 0.7), (5, 0.75)),
        ((5, 1.0), lambda beam, penalty: penalty, (5, 2.0)),  # the steps are limited
        ((5, 9.75), lambda beam, penalty: penalty, (5, 10.0)),  # and so is the setting
        ((1, 1.0), lambda beam, penalty: beam - abs(penalty - 1.25), (4, 1.25)),
        ((1, 1.0), lambda beam, penalty: 7.0, (1, 1.0)),  # a tie keeps the quicker search
    ],
)
def test_the_best_search_is_found_in_steps(own, score, chosen):
    assert best_search(Search(*own), lambda search: score(*search)) == chosen


def test_a_dry_run_prints_quoted_commands_and_writes_nothing(table, capsys):
    run("""train pairs.tsv --out "it's $(here)" --dry-run --lr 0.1 --fp16""")
    printed = capsys.readouterr()
    trainings = [shlex.split(line) for line in printed.out.splitlines() if line.startswith("fairseq-train")]
    assert [last_value(words, "--lr") for words in trainings] == ["0.1"] * 3 and trainings[0][-1] == "--fp16"
    assert trainings[0][1] == str(Path("it's $(here).work/data").resolve())
    assert "MB of disk" in printed.err and list(Path().iterdir()) == [table]


def test_a_held_out_source_leaves_training_with_all_its_targets(table):
    corpus = Corpus(parse(["train", "pairs.tsv", "--out", "model"]), sample_size=1000)
    held_out, trained = ({source for source, _ in pairs} for pairs in (corpus.valid, corpus.training_pairs()))
    assert len(held_out) == 5 and len(trained) == 45 and corpus.pairs == 90 and held_out.isdisjoint(trained)


def test_a_title_above_the_header_is_not_taken_for_a_pair(table):
    write_lines(table, ["My corpus\t", "source\ttarget", *(f"source {index}\ttarget" for index in range(20))])
    with pytest.raises(InputError, match="row 1 has no column 'source'"):
        Corpus(parse(["train", "pairs.tsv", "--out", "model"]), sample_size=1000)


def test_a_validation_set_that_overlaps_is_reported(table, capsys):
    write_lines(Path("valid.tsv"), ["source 1\tone", "source 2\ttwo", "new\tthree"])
    run("train pairs.tsv --valid valid.tsv --out model --dry-run")
    assert "Warning: 2 validation pairs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train none.tsv --out model", "none.tsv is missing"),
        ("train few.tsv --out model", "too few"),
        ("train wide.tsv --out model", "--source-column"),
        ("train pairs.tsv --out mine", "would be lost"),
        ("train pairs.tsv --out other", "other.work is not mocamp's"),
        ("train pairs.tsv --out a:b", "colon"),
        ("train pairs.tsv --out model --save-dir=x", "chooses --save-dir"),
        ("train pairs.tsv --out model --prefix x", "--teacher"),
        ("train pairs.tsv --out model --extra none.txt", "none.txt is missing"),
        ("calibrate M --train pairs.tsv --out model --metric blue", "--metric must be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(line, message, table):
    write_lines(Path("few.tsv"), ["a\tb"])
    write_lines(Path("wide.tsv"), ["1\ta\tb"] * 20)
    for folder in map(Path, ("mine", "other.work")):
        folder.mkdir()
        (folder / "notes").touch()
    before = set(Path().rglob("*"))
    with pytest.raises(InputError, match=message):
        run(line)
    assert set(Path().rglob("*")) == before


def test_other_commands_still_refuse_unknown_flags(capsys):
    with pytest.raises(SystemExit):
        parse(["generate", "M", "--fp16"])
    assert "unrecognized arguments: --fp16" in capsys.readouterr().err


def test_a_work_folder_serves_one_command_and_one_request(tmp_path):
    with claimed(tmp_path, {"corpus": "a"}), pytest.raises(InputError, match="another command is working"):
        claimed(tmp_path, {"corpus": "a"}).__enter__()
    with claimed(tmp_path, {"corpus": "b"}):  # the first left no result
        (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="another corpus"):
        claimed(tmp_path, {"corpus": "c"}).__enter__()
    assert json.loads((tmp_path / "request.json").read_text()) == {"corpus": "b"}


def test_the_time_left_follows_the_rate_since_a_restart(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 500)
    monkeypatch.setattr(progress, "time", clock)
    display = progress.Progress(1000, "bleu", time_limit=None, latest_score=7)
    display.show(Point(False, 600, 1.0))
    clock.monotonic = lambda: 600
    display.show(Point(False, 700, 1.0))
    assert capsys.readouterr().err.endswith("700/1,000 updates, 05:00 left, validation bleu 7.00\n")


def test_splicing_joins_two_texts_at_a_shared_pair_of_words():
    assert sorted(splice(["a b x y c d", "e f x y g h"], 5)) == ["a b x y g h", "e f x y c d"]
    assert splice(["too short"], 5) == []
