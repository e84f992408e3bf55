"""COMET against its package's own `predict`, on tiny random models. Most of this needs the extra `comet`."""

import json
import sys
from pathlib import Path

import pytest
import torch

from mocamp.errors import InputError
from mocamp.metrics import MetricOptions, build_metric
from mocamp.metrics.base import Comparison
from tests.helpers import logged, scramble
from tests.runner import fairseq, mocamp

KINDS = ("regression_metric", "referenceless_regression_metric", "unified_metric")
WORDS = ["the", "a", "cat", "dog", "sees", "runs", "home", "old"]


def save_model(folder, kind):
    """Write a random COMET model as the hub lays one out, and give it."""
    comet, lightning = pytest.importorskip("comet"), pytest.importorskip("pytorch_lightning")
    import tokenizers
    import transformers

    encoder = folder / "encoder"
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *(f"▁{word}" for word in WORDS), *"▁abcdefghiklmnoprstu"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 3))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    transformers.XLMRobertaTokenizerFast(tokenizer_object=backend).save_pretrained(encoder)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 2}
    transformers.XLMRobertaConfig(vocab_size=len(pieces), **sizes).save_pretrained(encoder)

    model_class = comet.models.str2model[kind]
    model = scramble(model_class(pretrained_model=str(encoder), hidden_sizes=[8], load_pretrained_weights=False), 0)
    state = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
    (folder / "checkpoints").mkdir()
    torch.save({**state, "pytorch-lightning_version": lightning.__version__}, folder / "checkpoints/model.ckpt")
    (folder / "hparams.yaml").write_text(f"class_identifier: {kind}\n")
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_scores_are_those_of_the_packages_predict(kind, tmp_path):
    stock = save_model(tmp_path, kind)
    texts = [" ".join(WORDS[start:end]) for start in range(3) for end in range(start, 8)]
    batch = [Comparison(texts, [texts[index]], texts[-index]) for index in (3, 1, 12)]
    samples = [{"src": one.source, "mt": text, "ref": one.references[0]} for one in batch for text in texts]
    expected = [100 * score for score in stock.predict(samples, gpus=0, progress_bar=False).scores]
    metric = build_metric("comet", [], MetricOptions(comet_model=str(tmp_path), device="cpu"))
    assert [score for scores in metric.judge(batch) for score in scores] == pytest.approx(expected, abs=1e-3)
    assert max(expected) - min(expected) > 0.1
    with pytest.raises(InputError, match=r"hparams\.yaml"):
        build_metric("comet", [], MetricOptions(comet_model=str(tmp_path / "encoder")))


def test_calibration_is_measured_as_score_measures(stored):
    save_model(stored / "judge", KINDS[0])
    flags = "data --task moca --arch cmlm_tiny --finetune-from-model model/model.pt --moca-candidates 2 --max-update 1"
    log = fairseq("train", flags, "--moca-metric comet --eval-comet-model judge").log
    mocamp("export checkpoints/checkpoint_last.pt --data data --out calibrated")
    Path("hyp").write_text(mocamp("generate calibrated --input data/valid.jsonl").out)
    files = "--hyp hyp --ref data/valid.jsonl --source data/valid.jsonl"
    report = json.loads(mocamp("score --json --metric comet --comet-model judge", files).out)
    assert logged(log, "valid")[-1]["comet"] == pytest.approx(report["comet"], abs=0.01)
    validated = fairseq("validate", "data --task moca --path checkpoints/checkpoint_last.pt", check=False)
    assert validated.refused("--eval-comet-model judge")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "comet", None)
    with pytest.raises(InputError, match=r"\.\[comet\]"):
        build_metric("comet", [])
