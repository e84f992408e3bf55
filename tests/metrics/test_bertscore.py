import pytest
import torch

from mocamp.errors import InputError
from mocamp.metrics import MetricOptions, build_metric
from tests.metrics.one_source import judge

transformers = pytest.importorskip("transformers")

POSITIONS = 40
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 3}


def save_model(path, kind, tokenizer):
    """Write a random model, beside a tokenizer that states no limit, and give its encoder."""
    torch.manual_seed(0)
    sizes = SIZES
    if kind == "bart":
        sizes = {"d_model": 16, "encoder_layers": 3, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), max_position_embeddings=POSITIONS, **sizes
    )
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)
    return model.encoder if kind == "bart" else model


@pytest.mark.parametrize(
    ("kind", "prefix", "limit"), [("roberta", " ", POSITIONS - 2), ("bert", "", POSITIONS), ("bart", "", POSITIONS)]
)
@torch.no_grad()
def test_bertscore_matches_its_definition(tmp_path, bart_source, kind, prefix, limit):
    tokenizer = transformers.AutoTokenizer.from_pretrained(bart_source)
    encoder = save_model(tmp_path, kind, tokenizer)

    def vectors(text):
        tokens = tokenizer(prefix + text, truncation=True, max_length=limit, return_tensors="pt")
        states = encoder(**tokens, output_hidden_states=True).hidden_states[2][0]
        return states / states.norm(dim=1, keepdim=True)

    def f1(hypothesis, reference):
        similarity = vectors(hypothesis) @ vectors(reference).T
        precision, recall = similarity[1:-1].amax(1).mean(), similarity[:, 1:-1].amax(0).mean()
        return float(200 * precision * recall / (precision + recall))

    metric = build_metric("bertscore", [], MetricOptions(bertscore_model=str(tmp_path), bertscore_layer=2))
    reference = "the dog sees a cat"
    hypotheses = [reference, "a bird", "the old fox helps the small goat", "a cat sees the bird " * POSITIONS]
    expected = [f1(text, reference) for text in hypotheses]
    assert judge(metric, [*hypotheses, "", " "], reference) == pytest.approx([*expected, 0, 0], abs=1e-3)
    assert judge(metric, ["a cafe\u0301"], "a caf\u00e9") == pytest.approx([100], abs=1e-3)


@pytest.mark.parametrize(("layer", "message"), [(None, "no BERTScore layer"), (0, "from 1 to 3"), (4, "from 1 to 3")])
def test_the_layer_must_be_known_and_exist(tmp_path, bart_source, layer, message):
    save_model(tmp_path, "roberta", transformers.AutoTokenizer.from_pretrained(bart_source))
    with pytest.raises(InputError, match=message):
        build_metric("bertscore", [], MetricOptions(bertscore_model=str(tmp_path), bertscore_layer=layer))
