"""The layout of the official Mask-Predict models, against a literal reading of such a file's weights."""

import math
from argparse import Namespace

import pytest
import torch
import torch.nn.functional as F

import mocamp as api
from mocamp.commands.main import main
from mocamp.symbols import EOS
from tests.helpers import SMALL, batch, weights, write_lines
from tests.pretrained.archives import save_old
from tests.runner import fairseq, split

pytest.importorskip("sacremoses")
WORDS = [*(f"{letter}@@" for letter in "abcdefgh"), *"abcdefgh", ",", "."]
TEXTS = ["abc, de fgh.", "a", "had a bad egg"]
WIDTH, HIDDEN, HEADS, LAYERS, POSITIONS, MASK = 16, 24, 2, 2, 20, 4
SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *WORDS]
NORMS = {
    "encoder": {"self_attn": "layer_norms.0", "fc": "layer_norms.1"},
    "decoder": {
        "self_attn": "self_attn_layer_norm",
        "encoder_attn": "encoder_attn_layer_norm",
        "fc": "final_layer_norm",
    },
}


def spread(name):
    """Weights of these sizes keep the positions apart, so an output is not one word over and over."""
    if "embed_positions" in name:
        return 1.0
    return 0.3 if name.endswith(("tokens.weight", "lengths.weight", "in_proj_weight", "fc1.weight")) else 0.08


def random_weights():
    shapes = {"encoder.embed_tokens.weight": (len(SYMBOLS), WIDTH), "encoder.embed_lengths.weight": (POSITIONS, WIDTH)}
    for side, norms in NORMS.items():
        shapes[f"{side}.embed_positions.weight"] = (POSITIONS + 2, WIDTH)
        for layer in (f"{side}.layers.{index}" for index in range(LAYERS)):
            products = {"fc1.": (HIDDEN, WIDTH), "fc2.": (WIDTH, HIDDEN)}
            for block in (name for name in norms if name != "fc"):
                products |= {f"{block}.in_proj_": (3 * WIDTH, WIDTH), f"{block}.out_proj.": (WIDTH, WIDTH)}
            for name, shape in products.items():
                shapes |= {f"{layer}.{name}weight": shape, f"{layer}.{name}bias": shape[:1]}
            shapes |= {f"{layer}.{norm}.{part}": (WIDTH,) for norm in norms.values() for part in ("gamma", "beta")}
    torch.manual_seed(0)
    drawn = {name: spread(name) * torch.randn(shape) + name.endswith("gamma") for name, shape in shapes.items()}
    drawn["decoder.embed_tokens.weight"] = drawn["encoder.embed_tokens.weight"]
    return {**drawn, "encoder.version": torch.tensor([2.0]), "decoder.version": torch.tensor([2.0])}


OFFICIAL = random_weights()


def product(x, name):
    return x @ OFFICIAL[f"{name}weight"].T + OFFICIAL[f"{name}bias"]


def attend(name, x, seen):
    queries = product(x, f"{name}.in_proj_")[:, :WIDTH]
    keys, values = product(seen, f"{name}.in_proj_")[:, WIDTH:].chunk(2, 1)
    heads = zip(*(part.chunk(HEADS, 1) for part in (queries, keys, values)), strict=True)
    mixed = [(q @ k.T / math.sqrt(WIDTH / HEADS)).softmax(1) @ v for q, k, v in heads]
    return product(torch.cat(mixed, 1), f"{name}.out_proj.")


def run_layers(side, x, source=None):
    for layer in (f"{side}.layers.{index}" for index in range(LAYERS)):
        for block, norm in NORMS[side].items():
            if block == "fc":
                x = x + product(F.gelu(product(x, f"{layer}.fc1.")), f"{layer}.fc2.")
            else:
                x = x + attend(f"{layer}.{block}", x, x if block == "self_attn" else source)
            x = F.layer_norm(x, (WIDTH,), OFFICIAL[f"{layer}.{norm}.gamma"], OFFICIAL[f"{layer}.{norm}.beta"], 1e-12)
    return x


def embed(side, ids):
    return OFFICIAL[f"{side}.embed_tokens.weight"][ids] + OFFICIAL[f"{side}.embed_positions.weight"][2 : 2 + len(ids)]


def encode(text):
    """The source's states, and the logit of each number of words. Every letter is a subword."""
    words = text.replace(",", " ,").replace(".", " .").split()
    subwords = [letter + "@@" * (place < len(word)) for word in words for place, letter in enumerate(word, 1)]
    lengths = OFFICIAL["encoder.embed_lengths.weight"]
    states = run_layers("encoder", torch.cat([lengths[:1], embed("encoder", [*map(SYMBOLS.index, subwords), EOS])]))
    return states[1:], (lengths @ states[0])[1:]


def translate(text, passes, lengths):
    """The paper's search, with the end of the sentence shown. (score, symbols) for each length, best first."""
    source, length_logits = encode(text)
    found, writable = [], [3, *range(MASK + 1, len(SYMBOLS))]
    for length in (length_logits[1:].topk(lengths).indices + 1).tolist():
        ids, confidence = [MASK] * length, [0.0] * length
        for step in range(passes):
            masked = sorted(range(length), key=confidence.__getitem__)[: length * (passes - step) // passes]
            shown = [MASK if place in masked else one for place, one in enumerate(ids)]
            states = run_layers("decoder", embed("decoder", [*shown, EOS]), source)
            logits = (states @ OFFICIAL["decoder.embed_tokens.weight"].T).index_fill(1, torch.tensor(MASK), -torch.inf)
            for place in masked:
                ids[place] = writable[logits[place, writable].argmax()]
                confidence[place] = float(logits[place].log_softmax(0)[ids[place]])
        found.append((sum(confidence) / length, [SYMBOLS[one] for one in ids]))
    return sorted(found, reverse=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    archive = tmp_path_factory.mktemp("official") / "maskPredict_en_de"
    archive.mkdir()
    for language in ("en", "de"):
        write_lines(archive / f"dict.{language}.txt", [f"{word} 1" for word in WORDS])
    args = Namespace(arch="bert_transformer_seq2seq", task="translation_self", share_all_embeddings=True, **SMALL)
    vars(args).update(max_source_positions=POSITIONS, max_target_positions=POSITIONS, encoder_learned_pos=False)
    args.encoder_normalize_before = args.decoder_normalize_before = False
    save_old(archive / "checkpoint_best.pt", args, OFFICIAL)
    main(split(["import", archive, "--passes 3 --lengths 4 --out", archive.parent / "model"]))
    return archive.parent / "model"


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_lengths_are_scored_as_in_the_official_layout(model, packed, side):
    loaded = api.load(model, device="cpu")
    logits = loaded.network.read(batch(loaded.folder.source.encode(TEXTS), side), packed=packed)[1]
    torch.testing.assert_close(logits, torch.stack([encode(text)[1] for text in TEXTS]))
    assert logits.size(1) == loaded.network.max_words + 1


def test_raw_text_is_translated_by_the_papers_search(model):
    loaded = api.load(model, device="cpu")
    target = loaded.folder.target
    for text, result in zip(TEXTS, loaded.results(TEXTS, nbest=4), strict=True):
        scores, outputs = zip(*translate(text, 3, 4), strict=True)
        assert len(set(max(outputs, key=len))) > 2
        assert [one.score for one in result.candidates] == pytest.approx(scores, abs=1e-4)
        assert [one.text for one in result.candidates] == [
            target.decode(map(target.symbols.index, one)) for one in outputs
        ]


@pytest.mark.parametrize("task", ["cmlm", "moca --moca-metric chrf --moca-candidates 3"])
def test_it_is_trained_from_the_official_file_and_exported(task, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair = [write_lines(tmp_path / f"text.{language}", TEXTS) for language in ("en", "de")]
    main(split(["prepare --train", *pair, "--valid", *pair, "--tokenizer-from", model, "--out data"]))
    flags = f"--task {task} --arch bert_transformer_seq2seq --max-update 2 --warmup-updates 1 --lr 1e-5 --save-dir run"
    fairseq("train", "data", flags, "--finetune-from-model", model.parent / "maskPredict_en_de/checkpoint_best.pt")
    main(split(["export run/checkpoint_last.pt --data data --out tuned"]))
    before, after = (weights(folder / "model.pt")["length_projection.weight"] for folder in (model, tmp_path / "tuned"))
    assert 0 < (after - before).abs().max() < 1e-4
    assert all(api.load("tuned", device="cpu").generate(TEXTS))
