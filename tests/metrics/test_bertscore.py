import pytest
import torch

from mocamp.errors import InputError
from mocamp.metrics import MetricOptions, build_metric

transformers = pytest.importorskip("transformers")


@torch.no_grad()
def test_bertscore_matches_its_definition(tmp_path, bart_source):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(bart_source)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 3}
    model = transformers.RobertaModel(transformers.RobertaConfig(vocab_size=len(tokenizer), **sizes)).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    def vectors(text):
        states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[2][0]
        return states / states.norm(dim=1, keepdim=True)

    def f1(hypothesis, reference):
        similarity = vectors(hypothesis) @ vectors(reference).T
        precision, recall = similarity[1:-1].amax(1).mean(), similarity[:, 1:-1].amax(0).mean()
        return float(200 * precision * recall / (precision + recall))

    metric = build_metric("bertscore", [], MetricOptions(bertscore_model=str(tmp_path), bertscore_layer=2))
    reference, hypotheses = "the dog sees a cat", ["the dog sees a cat", "a bird", "the old fox helps the small goat"]
    expected = [f1(text, reference) for text in hypotheses]
    assert metric.judge([*hypotheses, ""], reference) == pytest.approx([*expected, 0], abs=1e-3)
    with pytest.raises(InputError, match="layer"):
        build_metric("bertscore", [], MetricOptions(bertscore_model=str(tmp_path)))
