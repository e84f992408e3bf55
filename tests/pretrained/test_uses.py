"""An imported model is fine-tuned, calibrated, copied by a student and asked for targets, in a chosen language."""

import json
import shutil

import pytest
import torch

pytest.importorskip("transformers")

import mocamp as api
from mocamp.commands.distill import distill
from mocamp.commands.export import export
from mocamp.commands.prepare import Preparation, prepare
from mocamp.formats.binarized import Binarized
from mocamp.formats.folder import Folder
from mocamp.formats.tokenizers import cut
from mocamp.pretrained.exporting import export_model
from mocamp.pretrained.importing import Choices, import_model, load_original
from mocamp.symbols import EOS
from tests.helpers import logged, weights, write_lines
from tests.pretrained.oracle import compare
from tests.pretrained.tiny import PREFIX, SOURCES, TARGETS, TINY
from tests.runner import fairseq, mocamp

TEXTS = SOURCES[:8]
SHORT = "--batch-size 8 --max-update 2 --warmup-updates 1 --validate-interval 9 --no-epoch-checkpoints"


def prepared(path, lender=None, **changes):
    """Make a data folder of 8 pairs, in files whose names tell no language."""
    path.mkdir()
    files = [write_lines(path / "sources", TEXTS), write_lines(path / "targets", TARGETS[:8])]
    prepare(Preparation(splits={"train": files, "valid": files}, tokenizer_from=lender, **changes), path / "data")
    return Folder.open(path / "data")


def training_rows(folder, language):
    rows = Binarized(folder.binarized("train", language))
    return [rows[index] for index in range(len(rows))]


@pytest.mark.parametrize(("name", "student"), [("flan-t5", "aligned_tiny"), ("mbart-50", "cmlm_tiny")])
def test_fine_tune_calibrate_export_and_start_a_student(name, student, tiny_model, tmp_path):
    data = prepared(tmp_path / "text", tiny_model(name)).path

    def train(run, flags, start):
        return fairseq("train", data, SHORT, flags, "--finetune-from-model", start, "--save-dir", tmp_path / run).log

    start, tuned = tiny_model(name) / "model.pt", tmp_path / "tuned/checkpoint_last.pt"
    train("tuned", "--task seq2seq --arch transformer --lr 0.01", start)
    log = train("calibrated", "--task moca --arch transformer --lr 0.01 --moca-candidates 3 --moca-metric chrf", tuned)
    assert logged(log, "train")[0]["distinct"] > 1

    calibrated = tmp_path / "calibrated/checkpoint_last.pt"
    export(calibrated, data, tmp_path / "model")
    export_model(calibrated, data, tmp_path / "hf")
    ours = api.load(tmp_path / "model", device="cpu")
    results = ours.results(TEXTS)
    found = compare(ours, TEXTS, results, load_original(str(tmp_path / "hf")), opening=TINY[name].opening)
    assert found[:3] == (8, 8, 8) and found.logit_gap < 1e-3
    assert results != api.load(tiny_model(name), device="cpu").results(TEXTS)

    train("student", f"--task cmlm --arch {student} --lr 1e-6", start)
    learned, key = tmp_path / "student/checkpoint_last.pt", "encoder.layers.0.fc1.weight"
    torch.testing.assert_close(weights(learned)[key], weights(start)[key], atol=1e-4, rtol=0)
    export(learned, data, tmp_path / "student-model")
    outputs = [result.text for result in api.load(tmp_path / "student-model").results(TEXTS)]
    assert any(outputs) and not any("de_DE" in text for text in outputs)
    with pytest.raises(api.InputError, match="needs a Hugging Face model from mocamp import"):
        export_model(learned, data, tmp_path / "no")


@pytest.mark.parametrize(
    ("name", "chosen"),
    [("nllb", {"source_lang": "deu_Latn", "target_lang": "fra_Latn"}), ("marian", {"target_lang": "fr"})],
)
def test_languages_chosen_for_decoding_act_as_those_chosen_at_import(name, chosen, tiny_source, tiny_model, tmp_path):
    languages = (chosen.get("source_lang"), chosen["target_lang"])
    import_model(str(tiny_source(name)), tmp_path / "model", Choices(languages=languages))
    expected = api.load(tmp_path / "model").results(TEXTS)
    assert api.load(tiny_model(name), **chosen).results(TEXTS) == expected != api.load(tiny_model(name)).results(TEXTS)


def test_fairseq_interactive_decodes_as_the_python_api(tiny_model):
    model = tiny_model("marian")
    outcome = fairseq("interactive", model, "--task seq2seq --path", model / "model.pt", stdin="\n".join(TEXTS))
    texts = [fields[0][1] for fields in outcome.lines("D").values()]
    assert texts == [result.text for result in api.load(model).results(TEXTS)]


def test_generate_takes_another_prefix(tiny_model):
    lines = mocamp("generate", tiny_model("t5"), "--prefix ''", stdin="\n".join([TEXTS[0], PREFIX + TEXTS[0]])).out
    bare, with_prefix = lines.splitlines()
    assert bare != with_prefix == api.load(tiny_model("t5")).results(TEXTS[:1])[0].text


@pytest.mark.parametrize(("name", "message"), [("t5", "no language tokens"), ("mbart", "import it with --target-lang")])
def test_a_language_that_cannot_be_chosen_is_refused(name, message, tiny_model):
    with pytest.raises(api.InputError, match=message):
        api.load(tiny_model(name), target_lang="ro")


def test_prepare_writes_the_tokens_of_the_datas_languages(tiny_model, tmp_path):
    data = prepared(tmp_path / "french", tiny_model("nllb"), languages=(None, "fra_Latn"))
    french = data.target.symbols.index("fra_Latn")
    assert {row[0] for row in training_rows(data, "fra_Latn")} == {french} == {data.decoding["first_token"]}
    with pytest.raises(api.InputError, match="marks its sources and targets differently"):
        Folder.open(data.path, data.languages[::-1])
    with pytest.raises(api.InputError, match=r"no token for fr; give --target-lang .* fra_Latn"):
        prepared(tmp_path / "unknown", tiny_model("nllb"), languages=(None, "fr"))
    with pytest.raises(api.InputError, match="--prefix needs --tokenizer-from"):
        prepared(tmp_path / "own", prefix="a")


def test_a_cut_source_keeps_the_language_after_its_end(tiny_model):
    source = Folder.open(tiny_model("mbart")).source
    (row,) = source.encode([" ".join(TEXTS)])
    assert cut(row, 5) == [*row[:3], EOS, source.symbols.index("fr_XX")]


@pytest.mark.parametrize("name", ["flan-t5", "nllb"])
def test_distill_takes_a_teacher_with_another_tokenizer(name, tiny_model, tmp_path):
    data = prepared(tmp_path / "text", languages=("en", "de"))
    distill(data.path, tiny_model(name), tmp_path / "distilled")
    distilled = Folder.open(tmp_path / "distilled")
    expected = [result.text for result in api.load(tiny_model(name)).results(TEXTS)]
    assert [distilled.target.decode(row) for row in training_rows(distilled, "de")] == expected and any(expected)
    assert distilled.fingerprints == data.fingerprints


def test_distill_refuses_such_a_teacher_of_another_direction(tiny_model, tmp_path):
    data = prepared(tmp_path / "text", languages=("de", "en"))
    with pytest.raises(api.InputError, match="is en to de but"):
        distill(data.path, tiny_model("marian"), tmp_path / "distilled")


@pytest.mark.parametrize("damage", [{"special_ids": [0]}, {"source_frame": "</s>"}, {"target_token": "xx"}, {"new": 1}])
def test_damaged_settings_are_named(damage, tiny_model, tmp_path):
    file = shutil.copytree(tiny_model("nllb"), tmp_path / "model") / "mocamp.json"
    settings = json.loads(file.read_text())
    file.write_text(json.dumps({**settings, "imported": {**settings["imported"], **damage}}))
    with pytest.raises(api.InputError, match=r"mocamp\.json"):
        api.load(file.parent)
