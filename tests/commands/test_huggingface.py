import json

import pytest
import torch

import mocamp as api
from tests.helpers import logged, read_lines
from tests.runner import fairseq, mocamp

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def bart(built, bart_source):
    return built("bart", lambda path: mocamp("import", bart_source, "--out", path))


def transformers_output(folder, texts, **settings):
    model = transformers.BartForConditionalGeneration.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [
        model.generate(tokenizer(text, return_tensors="pt").input_ids, **settings)[0, 1:-1].tolist() for text in texts
    ]


def our_output(folder, texts, **settings):
    return [result.candidates[0].ids for result in api.load(folder).results(texts, **settings)]


def test_an_imported_model_keeps_its_output_and_settings(bart, bart_source, raw):
    texts = read_lines(raw / "test.en")[:5]
    assert our_output(bart, texts, beam=1) == transformers_output(bart_source, texts, num_beams=1)
    expected = {"beam": 3, "no_repeat_ngram": 2, "force_bos": True, "min_len": 3, "max_len_b": 10}
    assert json.loads((bart / "mocamp.json").read_text())["decoding"].items() >= expected.items()


def test_special_symbols_stay_text(bart):
    tokenizer, text = api.load(bart).folder.source, "a </s> b <pad> <unk>\nÄ　！"
    (ids,) = tokenizer.encode([text])
    assert min(ids[1:-1]) > 3 and tokenizer.decode(ids) == text


def test_fine_tune_calibrate_and_go_back(bart, raw, data, stock_plugin, tmp_path):
    folder, texts = tmp_path / "data", read_lines(raw / "test.en")[:3]
    splits = [word for split in ("train", "valid") for word in (f"--{split}", raw / f"{split}.en", raw / f"{split}.xx")]
    mocamp("prepare", *splits, "--tokenizer-from", bart, "--out", folder)
    start, flags = (
        ("--finetune-from-model", bart / "model.pt"),
        "--arch bart_base --batch-size 8 --max-update 2 --lr 0.01",
    )
    sizes = "--encoder-embed-dim 16 --encoder-ffn-embed-dim 24 --encoder-layers 2 --encoder-attention-heads 2"
    stock = f"{flags} {sizes} {sizes.replace('encoder', 'decoder')} --optimizer adam --save-dir"
    fairseq("train", folder, stock, tmp_path / "tuned", *start, plugin=stock_plugin)
    tuned = ("--finetune-from-model", tmp_path / "tuned/checkpoint_last.pt")
    outcome = fairseq("train", folder, "--task moca --moca-candidates 3", flags, *tuned, "--save-dir", tmp_path / "run")
    assert logged(outcome.log, "train")[0]["distinct"] > 1

    assert fairseq("train", folder, "--task cmlm --arch cmlm_tiny --save-dir", tmp_path, check=False).refused("BART's")

    for kind in ("mocamp", "hf"):
        mocamp(
            "export", tmp_path / "run/checkpoint_last.pt", "--data", folder, f"--format {kind} --out", tmp_path / kind
        )
    assert our_output(tmp_path / "mocamp", texts, beam=1) == transformers_output(tmp_path / "hf", texts, num_beams=1)
    assert fairseq("train", data, "--task seq2seq", flags, *start, "--no-save", check=False).refused("--tokenizer-from")


def test_a_round_trip_changes_nothing(bart, bart_source, tmp_path):
    mocamp("export", bart, "--format hf --out", tmp_path / "hf")
    before, after = map(transformers.BartForConditionalGeneration.from_pretrained, (bart_source, tmp_path / "hf"))
    torch.testing.assert_close(before.state_dict(), after.state_dict(), atol=0, rtol=0)
    for name in ("num_beams", "no_repeat_ngram_size", "min_length", "max_length", "forced_bos_token_id"):
        assert getattr(before.generation_config, name) == getattr(after.generation_config, name)


def test_other_architectures_are_refused_by_name(cmlm_model, tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path / "other")
    assert mocamp("import", tmp_path / "other", "--out", tmp_path / "out", check=False).refused("gpt2")
    assert mocamp("export", cmlm_model, "--format hf --out", tmp_path / "out", check=False).refused(
        "needs a Hugging Face model from mocamp import"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
