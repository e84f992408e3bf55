"""fairseq's published translators and BARTs, rebuilt at a tiny size and compared with stock fairseq."""

import json
import shutil
from itertools import chain
from types import SimpleNamespace

import pytest
import torch
from fairseq.data.encoders.gpt2_bpe_utils import get_encoder
from fairseq.data.encoders.moses_tokenizer import MosesTokenizer, MosesTokenizerConfig

import mocamp as api
from mocamp.commands.main import main
from mocamp.families.autoregressive.scoring import token_log_probs
from mocamp.formats.checkpoint import load_network, read_checkpoint
from mocamp.formats.folder import Folder
from mocamp.formats.gpt2 import GPT2_SIZE
from mocamp.formats.old_layouts import OldMeter
from mocamp.formats.tokenizers import LongestMatch
from mocamp.symbols import BOS, EOS, SPECIAL_SYMBOLS, UNK
from tests.helpers import dictionary, write_lines
from tests.pretrained import archives
from tests.pretrained.archives import TEXTS, fused, numbered_norms, save_old, stock_beam, stock_model
from tests.runner import fairseq, split

pytest.importorskip("sacremoses"), pytest.importorskip("subword_nmt")
SEARCH = "--beam 3 --max-len-b 8"
PRE_NORM = {"encoder_normalize_before": True, "decoder_normalize_before": True}
pytestmark = pytest.mark.filterwarnings("ignore:text .*:UserWarning")  # a random model's outputs reach the limit


def imported(archive, *flags):
    main(split(["import", archive, "--out", out := archive.parent / "imported", *flags]))
    return api.load(out, device="cpu")


def assert_same_log_probs(stock, network):
    source, target = torch.tensor([[5, 9, 7, 4, EOS]]), torch.tensor([[8, 6, 11, EOS]])
    with torch.no_grad():
        logits = stock(source, torch.tensor([5]), target.roll(1, 1))[0]
        ours = token_log_probs(network, source, target[:, None])[0]
    torch.testing.assert_close(ours[0, 0], logits.log_softmax(2).gather(2, target[:, :, None])[0, :, 0])


def old_output_name(weights):
    weights["decoder.embed_out"] = weights.pop("decoder.output_projection.weight")
    return weights


def no_final_norms(weights):
    return {name: value for name, value in weights.items() if name.split(".")[1] not in ("version", "layer_norm")}


@pytest.mark.parametrize(
    ("age", "arguments"), [(fused, {}), (numbered_norms, {}), (old_output_name, {}), (no_final_norms, PRE_NORM)]
)
def test_an_old_layout_computes_what_it_does_in_stock_fairseq(age, arguments, tmp_path):
    symbols = archives.write_dictionaries(tmp_path, dictionary().symbols[4:], "dict.en.txt", "dict.de.txt")
    stock, args = stock_model(symbols, "transformer", source_lang="en", target_lang="de", **arguments)
    old = age(stock.state_dict())
    args.max_positions = vars(args).pop("max_source_positions")
    del args.max_target_positions
    save_old(tmp_path / "old.pt", args, old)
    stock.load_state_dict(old)  # its own upgrade
    main(split(["export", tmp_path / "old.pt", "--data", tmp_path, "--out", tmp_path / "model"]))
    network = api.load(tmp_path / "model", device="cpu").network
    assert network.limits == (64, 64)
    assert_same_log_probs(stock, network)


def test_a_final_norm_of_version_2_is_kept(tmp_path):
    """Stock fairseq now drops the decoder's, and then refuses its weights."""
    symbols = archives.write_dictionaries(tmp_path, dictionary().symbols[4:], "dict.en.txt", "dict.de.txt")
    stock, args = stock_model(symbols, "transformer", **PRE_NORM)
    versions = {f"{side}.version": torch.tensor([2.0]) for side in ("encoder", "decoder")}
    save_old(path := tmp_path / "old.pt", args, {**stock.state_dict(), **versions})
    network = load_network(read_checkpoint(path), Folder.open(tmp_path, ("en", "de")), path)
    assert_same_log_probs(stock, network)
    assert network.decoder.version == 3


def translator(folder, *, counts=True, split_hyphens=True, checkpoints=("model.pt",)):
    """Write a WMT archive, and give fairseq's own ids and translation for each of the texts."""
    folder.mkdir()
    moses = MosesTokenizer(
        MosesTokenizerConfig(source_lang="en", target_lang="de", moses_no_dash_splits=not split_hyphens)
    )
    lines = [moses.encode(text) for text in TEXTS]
    merges = archives.learn_merges(lines)
    pairs = [f"{first} {second}" for first, second in merges]
    write_lines(folder / "bpecodes", [f"{pair} 7" for pair in pairs] if counts else ["#version: 0.2", *pairs])
    rows = [archives.apply_merges(merges, line) for line in lines]
    symbols = archives.write_dictionaries(folder, chain(*rows), "dict.en.txt", "dict.de.txt")
    stock, args = stock_model(symbols, "transformer_wmt_en_de_big", share_all_embeddings=True, data=["/gone"])
    weights = numbered_norms(fused(stock.state_dict()))
    del weights["decoder.output_projection.weight"]
    for name in checkpoints:
        save_old(folder / name, args, weights)
    ids = [[*map(symbols.index, row), EOS] for row in rows]
    outputs = [moses.decode(symbols.string(stock_beam(stock, symbols, row), "subword_nmt")) for row in ids]
    return SimpleNamespace(folder=folder, ids=ids, outputs=outputs)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("wmt14.en-de.joined-dict.transformer", {"counts": False}),
        ("wmt16.en-de.joined-dict.transformer", {"counts": False, "split_hyphens": False}),
        ("wmt19.en-de.joined-dict.ensemble", {"checkpoints": ("model1.pt", "model2.pt")}),
    ],
)
def test_a_translator_takes_raw_text_to_stock_fairseqs_output(name, layout, tmp_path):
    made = translator(tmp_path / name, **layout)
    model = imported(made.folder, SEARCH)
    assert model.folder.languages == ("en", "de")
    assert model.folder.source.encode(TEXTS) == made.ids
    assert model.generate(TEXTS) == made.outputs and all(made.outputs)


def test_pickled_meters_become_inert(tmp_path):
    made = translator(tmp_path / "wmt19.en-de")
    meters = read_checkpoint(made.folder / "model.pt")["extra_state"]["train_meters"].values()
    assert [(type(meter), meter.n) for meter in meters] == [(OldMeter, 3)] * 3


def test_fairseqs_commands_read_an_old_checkpoint(tmp_path):
    made = translator(tmp_path / "wmt19.en-de")
    flags = ["--task seq2seq -s en -t de --tokenizer moses --bpe subword_nmt", SEARCH, "--bpe-codes"]
    codes = [" ".join(line.split()[:2]) for line in (made.folder / "bpecodes").read_text().splitlines()]
    flags += [write_lines(tmp_path / "codes", ["#version: 0.2", *codes]), "--path", made.folder / "model.pt"]
    outcome = fairseq("interactive", made.folder, *flags, stdin=f"{TEXTS[0]}\n")
    assert outcome.lines("D")["0"][0][1] == made.outputs[0]


def test_an_archive_without_codes_splits_by_its_dictionary_or_takes_them_from_a_flag(tmp_path, capsys):
    made = translator(tmp_path / "wmt16.en-de")
    codes = (made.folder / "bpecodes").rename(tmp_path / "codes")
    source = imported(made.folder).folder.source
    assert "has no BPE codes" in capsys.readouterr().err
    assert [source.decode(row) for row in source.encode(TEXTS)] == TEXTS
    assert imported(made.folder, "--overwrite --bpe-codes", codes).folder.source.encode(TEXTS) == made.ids


def test_the_longest_subwords_are_taken():
    symbols = [*SPECIAL_SYMBOLS, "un@@", "u@@", "un", "do", "d@@", "o", "do@@", "中国", "中@@", "人"]
    (ids,) = LongestMatch(symbols).encode(["undo un doxo 中国人"])
    assert " ".join(symbols[index] for index in ids) == "un@@ do un do@@ <unk> o 中国 人 </s>"


@pytest.mark.parametrize(
    ("damage", "flags", "advice"),
    [
        (lambda folder: [path.unlink() for path in folder.glob("dict*")], "", "has no dictionaries"),
        (lambda folder: (folder / "dict.de.txt").rename(folder / "dict.fr.txt"), "", "name two of these"),
        (lambda folder: write_lines(folder / "dict.de.txt", ["one 1"]), "", "joined dictionary"),
        (lambda folder: write_lines(folder / "bpecodes", ["a b 3", "c d"]), "", "line 2 is not a pair"),
        (lambda folder: write_lines(folder / "other", ["q z 3"]), "--bpe-codes other", "does not match"),
        (lambda folder: None, "--prefix x", "is for a Hugging Face model"),
        (lambda folder: None, "--passes 3", "has no effect on this model"),
    ],
)
def test_a_faulty_archive_or_flag_is_named(damage, flags, advice, built, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(built("wmt19.en-de", translator), tmp_path / "wmt19.en-de"))
    damage(folder)
    with pytest.raises(SystemExit, match=advice):
        imported(folder, flags)
    assert not (tmp_path / "imported").exists()


def test_a_packed_archive_must_be_unpacked(tmp_path):
    with pytest.raises(SystemExit, match="unpack it"):
        imported(tmp_path / "wmt14.en-fr.tar.bz2")


def bart(folder, dictionaries):
    """Write a BART archive with a tiny byte-level BPE. A pretrained one has one dictionary, and a row for <mask>."""
    pretrained = dictionaries == ["dict.txt"]
    folder.mkdir()
    backend = pytest.importorskip("tokenizers").ByteLevelBPETokenizer()
    backend.train_from_iterator(TEXTS, vocab_size=300, show_progress=False)
    for saved, name in zip(backend.save_model(str(folder)), ("encoder.json", "vocab.bpe"), strict=True):
        shutil.move(saved, folder / name)
    numbers = [*map(str, reversed(range(backend.get_vocab_size()))), "madeupword0000"]
    symbols = archives.write_dictionaries(folder, numbers, *dictionaries)
    stock, args = stock_model(symbols, "bart_large")
    weights = fused(stock.state_dict())
    del weights["decoder.output_projection.weight"], args.layernorm_embedding, args.no_scale_embedding
    if pretrained:
        table = torch.cat([weights["encoder.embed_tokens.weight"], torch.ones(1, 16)])
        weights.update({f"{side}.embed_tokens.weight": table for side in ("encoder", "decoder")})
    weights["classification_heads.mnli.dense.weight"] = torch.ones(16, 16)
    weights["classification_heads.mnli.out_proj.weight"] = torch.ones(3, 16)
    save_old(folder / "model.pt", args, weights)
    stock.load_state_dict(weights)  # its own upgrade
    return stock, symbols, get_encoder(str(folder / "encoder.json"), str(folder / "vocab.bpe"))


@pytest.mark.parametrize(
    ("name", "dictionaries", "opening"),
    [("bart.large", ["dict.txt"], [BOS]), ("bart.large.xsum", ["dict.source.txt", "dict.target.txt"], [])],
)
def test_a_bart_writes_text_and_not_numbers(name, dictionaries, opening, tmp_path):
    stock, symbols, gpt2 = bart(tmp_path / name, dictionaries)
    imported(tmp_path / name, "--beam 1 --max-len-b 8")
    shutil.rmtree(tmp_path / name)
    model = api.load(tmp_path / "imported", device="cpu")
    assert_same_log_probs(stock, model.network)
    rows = [[*(symbols.index(str(number)) for number in gpt2.encode(text)), EOS] for text in TEXTS]
    assert model.folder.source.encode(TEXTS) == [[BOS, *row] for row in rows]
    assert model.folder.target.encode(TEXTS) == [[*opening, *row] for row in rows]
    assert model.folder.target.decode([UNK, *rows[2]]) == TEXTS[2]
    forced = torch.tensor([opening]) if opening else None
    outputs = [symbols.string(stock_beam(stock, symbols, [BOS, *row], beam=1, prefix_tokens=forced)) for row in rows]
    assert model.generate(TEXTS) == [gpt2.decode(map(int, output.split())) for output in outputs] and all(outputs)


def test_a_bart_fine_tuned_by_stock_fairseq_is_exported_with_gpt2s_tokenizer(tmp_path):
    _, symbols, gpt2 = bart(data := tmp_path / "data", ["dict.source.txt", "dict.target.txt"])
    (data / "test.source-target.source.idx").touch()
    main(split(["export", data / "model.pt", "--data", data, "--out", tmp_path / "model"]))
    (ids,) = api.load(tmp_path / "model", device="cpu").folder.source.encode(TEXTS[:1])
    assert [symbols[index] for index in ids] == [*map(str, gpt2.encode(TEXTS[0])), "</s>"]


def test_gpt2s_dictionary_takes_the_hubs_tokenizer_or_says_what_is_missing(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    tiny = pytest.importorskip("tokenizers").ByteLevelBPETokenizer()
    tiny.train_from_iterator(TEXTS, vocab_size=300, show_progress=False)
    tiny.save(str(tmp_path / "hub.json"))
    for language in ("source", "target"):
        write_lines(tmp_path / f"dict.{language}.txt", [f"{number} 1" for number in range(GPT2_SIZE)])
    folder = Folder.open(tmp_path, ("source", "target"))

    def offline(*names):
        raise OSError("no network")

    monkeypatch.setattr(hub, "hf_hub_download", offline)
    with pytest.raises(api.InputError, match=r"no network.*put GPT-2's encoder\.json and vocab\.bpe in that folder"):
        folder.source.encode(TEXTS)
    monkeypatch.setattr(hub, "hf_hub_download", lambda *names: tmp_path / "hub.json")
    assert folder.target.decode([number + 4 for number in tiny.encode(TEXTS[0]).ids]) == TEXTS[0]
    (tmp_path / "saved").mkdir()
    folder.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/mocamp.json").read_text())["format"] == 2
    assert (tmp_path / "saved/gpt2.json").exists()


def test_other_dictionaries_of_numbers_are_still_words(tmp_path):
    archives.write_dictionaries(tmp_path, map(str, range(100)), "dict.a.txt")
    assert Folder.open(tmp_path, ("a", "a")).target.decode([4, 5]) == "0 1"
