"""An export for CTranslate2, used as the manual says, gives our own output."""

import json
from functools import partial

import pytest
import sentencepiece

import mocamp as api
from mocamp.commands.export import export
from mocamp.formats.folder import Folder
from mocamp.formats.trained import write_model
from tests.helpers import SMALL, random_network, read_lines
from tests.runner import mocamp

ctranslate2 = pytest.importorskip("ctranslate2")
LEARNED = {"encoder_learned_pos": True, "decoder_learned_pos": True}


def translate(folder, split, texts, **changes):
    """The best tokens for each text, by the folder's own options."""
    usage = json.loads((folder / "decoding.json").read_text(encoding="utf-8"))
    results = ctranslate2.Translator(str(folder), intra_threads=1).translate_batch(
        [split(usage["source_prefix"] + text) for text in texts],
        target_prefix=[usage["target_prefix"]] * len(texts),
        **{**usage["options"], **changes},
    )
    return [result.hypotheses[0] for result in results]


def test_a_fairseq_model_translates_alike(teacher, teacher_model, data, raw, tmp_path):
    out = tmp_path / "out"
    assert "beam_size=5" in mocamp("export", teacher, "--data", data, "--format ctranslate2 --out", out).err
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(out / "sentencepiece.model"))
    texts = read_lines(raw / "test.en")
    found = translate(out, lambda text: pieces.encode(text, out_type=str), texts)
    assert pieces.decode(found) == api.load(teacher_model).generate(texts)

    export(teacher_model, None, out, kind="ctranslate2", overwrite=True)
    (out / "notes.txt").touch()
    with pytest.raises(api.InputError, match=r"notes\.txt"):
        export(teacher_model, None, out, kind="ctranslate2", overwrite=True)


@pytest.mark.parametrize("name", ["t5", "flan-t5", "pegasus", "marian", "mbart", "mbart-50", "m2m100", "bart-cnn"])
def test_an_imported_model_translates_alike(name, tiny_model, tmp_path):
    from transformers import AutoTokenizer

    from tests.pretrained.tiny import SOURCES

    export(tiny_model(name), None, tmp_path / "out", kind="ctranslate2")
    tokenizer, model = AutoTokenizer.from_pretrained(tmp_path / "out"), api.load(tiny_model(name))

    def split(text):
        return tokenizer.convert_ids_to_tokens(tokenizer.encode(text))

    # A random model's outputs reach the length limit, where the two beam searches rank differently.
    found = translate(tmp_path / "out", split, SOURCES[:20], beam_size=1)
    texts = [tokenizer.decode(tokenizer.convert_tokens_to_ids(one), skip_special_tokens=True).strip() for one in found]
    assert texts == [result.text for result in model.results(SOURCES[:20], beam=1, early_stopping=True)]
    assert len(set(texts)) > 1


@pytest.mark.parametrize(
    ("arch", "layout"),
    [
        ("transformer", {}),
        ("bart_base", {"activation_fn": "gelu", "layernorm_embedding": True, "no_scale_embedding": True, **LEARNED}),
    ],
)
def test_other_stock_layouts_translate_alike(arch, layout, stored):
    folder, texts = Folder.open(stored / "data"), ["the poet", "a dog sees the cat"]
    arguments = {"arch": arch, "max_target_positions": 14, "share_all_embeddings": True, **SMALL, **layout}
    (model := stored / "random").mkdir()
    write_model(model, arguments, random_network(vocabulary=len(folder.target.symbols), **arguments), folder)
    export(model, None, stored / "out", kind="ctranslate2")
    found = translate(stored / "out", partial(folder.source.processor.encode, out_type=str), texts, beam_size=1)
    ours = [result.candidates[0].ids for result in api.load(model).results(texts, beam=1)]
    assert found == [[folder.target.symbols[index] for index in ids] for ids in ours]


def test_a_parallel_model_is_refused(stored):
    with pytest.raises(api.InputError, match="for autoregressive models, and this is a CMLM"):
        export(stored / "model", None, stored / "out", kind="ctranslate2")
    assert not (stored / "out").exists()
