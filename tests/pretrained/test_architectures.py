"""Every architecture computes and decodes as it does in Transformers, after import and after export."""

import json
import shutil
import zipfile

import pytest
import torch

pytest.importorskip("transformers")

import transformers

import mocamp
from mocamp.formats.folder import Folder
from mocamp.pretrained.exporting import export_model
from mocamp.pretrained.importing import Choices, import_model, load_original
from mocamp.symbols import BOS, FIRST_WORD
from tests.pretrained.oracle import compare
from tests.pretrained.tiny import SOURCES, TINY

TEXTS = SOURCES[:100]


def assert_agrees(found):
    assert found.same_sources == 100 and min(found.same_ids, found.same_texts) >= 99 and found.logit_gap < 1e-3


def changed_copy(source, out, file, **changes):
    shutil.copytree(source, out)
    (out / file).write_text(json.dumps({**json.loads((out / file).read_text()), **changes}))
    return str(out)


@pytest.mark.parametrize("name", TINY)
def test_logits_and_beams_are_those_of_transformers(name, tiny_source, tiny_model, tmp_path):
    tiny, ours = TINY[name], mocamp.load(tiny_model(name), device="cpu")
    results = ours.results(TEXTS)
    outputs = [tuple(result.candidates[0].ids) for result in results]
    assert len(set(outputs)) > 10 and len(set(map(len, outputs))) > 2, "the model is too dull to show a fault"

    original = load_original(str(tiny_source(name)))
    assert_agrees(compare(ours, TEXTS, results, original, opening=tiny.opening, settings=tiny.settings_for(original)))

    export_model(tiny_model(name), None, tmp_path / "exported")
    exported = load_original(str(tmp_path / "exported"))
    assert_agrees(compare(ours, TEXTS, results, exported, opening=tiny.opening))
    assert set(exported.tokenizer.all_special_tokens) == set(original.tokenizer.all_special_tokens)

    import_model(str(tmp_path / "exported"), tmp_path / "again")  # the export remembers what was chosen
    again = Folder.open(tmp_path / "again")
    assert (again.imported, again.decoding) == (ours.folder.imported, ours.folder.decoding)


@pytest.mark.parametrize("name", TINY)
def test_texts_are_framed_as_in_transformers_and_come_back_bare(name, tiny_source, tiny_model):
    folder, tokenizer = Folder.open(tiny_model(name)), transformers.AutoTokenizer.from_pretrained(tiny_source(name))
    (source,), (target,) = folder.source.encode(["the dog"]), folder.target.encode(["kano ga"])
    assert (folder.source.decode(source), folder.target.decode(target)) == ("the dog", "kano ga")

    if folder.imported.source_token:
        tokenizer.tgt_lang = folder.imported.target_token.strip("_")
    labels = tokenizer(text_target="kano ga").input_ids
    # No decoder reads the token after mBART's end, and bart-large-xsum never learned to write <s>.
    expected = {"mbart": labels[:-1], "bart-xsum": labels[1:]}.get(name, labels)
    assert [folder.target.original_ids[index] for index in target] == expected


@pytest.mark.parametrize(("name", "token"), [("t5", "</s>"), ("t5", "<pad>"), ("mbart-50", "de_DE")])
def test_a_special_token_in_a_text_is_only_text(name, token, tiny_model):
    target = Folder.open(tiny_model(name)).target
    ((*words, _),) = target.encode([f"a {token}"])
    inside = words[len(target.prefix) :]
    assert min(inside) >= FIRST_WORD and token not in [target.symbols[index] for index in inside]


def test_settings_that_cannot_be_followed_are_named(tiny_source, warnings_logged, tmp_path):
    unusual = {"repetition_penalty": 1.2, "bad_words_ids": [[7, 8]], "early_stopping": "never", "num_beam_groups": 1}
    source = changed_copy(tiny_source("t5"), tmp_path / "source", "generation_config.json", **unusual)
    import_model(source, tmp_path / "model", Choices(decoding={"max_len_a": 1.5}))
    assert [name in warnings_logged() for name in unusual] == [True, True, True, False]
    export_model(tmp_path / "model", None, tmp_path / "exported")
    assert "Transformers cannot follow max_len_a=1.5" in warnings_logged()


@pytest.mark.parametrize("name", ["marian", "bart-cnn"])
def test_usual_settings_raise_no_warning(name, tiny_source, warnings_logged, tmp_path):
    import_model(str(tiny_source(name)), tmp_path / "model", TINY[name].choices)
    export_model(tmp_path / "model", None, tmp_path / "exported")
    assert not warnings_logged()


@pytest.mark.parametrize(
    ("name", "choices", "message"),
    [
        ("t5", Choices(task="prose"), "no task prose; it has poetry"),
        ("nllb", Choices(), "add --target-lang"),
        ("nllb", Choices(languages=(None, "de")), "no token for de; give --target-lang .* deu_Latn"),
        ("t5", Choices(decoding={"beam": 0}), "--beam must be"),
        ("t5", Choices(languages=("../en", None)), "--source-lang may have only letters"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(name, choices, message, tiny_source, tmp_path):
    with pytest.raises(mocamp.InputError, match=message):
        import_model(str(tiny_source(name)), tmp_path / "model", choices)
    assert not list(tmp_path.iterdir())


def test_a_model_that_computes_something_else_is_refused(tiny_source, tmp_path):
    source = shutil.copytree(tiny_source("pegasus"), tmp_path / "source")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(source)
    torch.nn.init.normal_(model.model.encoder.embed_positions.weight)
    model.save_pretrained(source)
    with pytest.raises(mocamp.InputError, match="our logits differ"):
        import_model(str(source), tmp_path / "model")


def test_a_bart_folder_of_format_1_decodes_and_exports(tiny_model, tmp_path):
    old = shutil.copytree(tiny_model("bart-cnn"), tmp_path / "old")
    with zipfile.ZipFile(old / "tokenizer.zip") as archive:
        archive.extract("tokenizer.json", old)
    (old / "tokenizer.zip").unlink()
    settings = json.loads((old / "mocamp.json").read_text())
    del settings["imported"]
    (old / "mocamp.json").write_text(json.dumps({**settings, "format": 1, "tokenizer": "huggingface"}))
    new = mocamp.load(tiny_model("bart-cnn"), device="cpu")
    results = mocamp.load(old, device="cpu").results(TEXTS)
    assert results == new.results(TEXTS) and results[0].candidates[0].ids[0] == BOS

    export_model(old, None, tmp_path / "exported")
    exported = load_original(str(tmp_path / "exported"))
    assert_agrees(compare(new, TEXTS, results, exported))
    assert exported.tokenizer.mask_token == "<mask>"


def test_an_exported_tokenizer_avoids_what_transformers_4_refuses(bart_source, tiny_model, tmp_path):
    import_model(str(bart_source), tmp_path / "bart")
    for index, model in enumerate([tmp_path / "bart", tiny_model("nllb")]):
        export_model(model, None, tmp_path / str(index))
        settings = json.loads((tmp_path / str(index) / "tokenizer_config.json").read_text())
        assert settings["tokenizer_class"] != "TokenizersBackend" and "extra_special_tokens" not in settings
