"""A toy corpus, and small models trained on it through the real commands. Workers share them."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from mocamp.commands.helpers.toy import toy_corpus
from mocamp.symbols import SPECIAL_SYMBOLS
from tests.helpers import MOCA, TEACHER, TINY_CMLM, scramble, write_lines
from tests.runner import ROOT, fairseq, mocamp

# No split is a multiple of 8, so a dropped last batch would show.
SPLITS = {"train": slice(50, None), "valid": slice(29), "test": slice(29, 50)}
ALIGNED = "--task cmlm --arch aligned_tiny --max-tokens 512 --validate-interval 9 --save-interval 9"
BART_SIZES = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def build(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return build


@pytest.fixture(scope="session")
def raw(built):
    def make(path):
        path.mkdir()
        corpus = toy_corpus(1551, seed=1)
        for split, part in SPLITS.items():
            write_lines(path / f"{split}.en", [pair.source for pair in corpus[part]])
            write_lines(
                path / f"{split}.xx", [min(pair.targets, key=lambda text: text.index(" ga ")) for pair in corpus[part]]
            )

    return built("raw", make)


@pytest.fixture(scope="session")
def data(built, raw):
    splits = [word for split in SPLITS for word in (f"--{split}", raw / f"{split}.en", raw / f"{split}.xx")]
    return built("data", lambda path: mocamp("prepare", *splits, "--out", path))


@pytest.fixture(scope="session")
def cmlm_run(built, data):
    flags = "--max-update 400 --warmup-updates 40 --lr 0.006 --eval-bleu --best-checkpoint-metric bleu"

    def make(path):
        outcome = fairseq("train", data, TINY_CMLM, flags, "--validate-interval 2 --save-interval 2 --save-dir", path)
        (path / "log").write_text(outcome.log)

    return built("cmlm-run", make)


@pytest.fixture(scope="session")
def cmlm(cmlm_run):
    return cmlm_run / "checkpoint_best.pt"


@pytest.fixture(scope="session")
def teacher(built, data):
    """Trained by stock fairseq, and stopped while it still makes mistakes."""
    flags = "--optimizer adam --lr 0.006 --max-update 70 --no-epoch-checkpoints --validate-interval 9 --save-dir"
    return built("teacher-run", lambda path: fairseq("train", data, TEACHER, flags, path)) / "checkpoint_last.pt"


@pytest.fixture(params=["cmlm", "moca", "moca-cmlm"])
def training(request, data):
    """The start of a `fairseq-train` command for each kind of run. It trains on the 21 test pairs, in 7 batches."""
    flags = [TINY_CMLM, "--warmup-updates 1 --best-checkpoint-metric chrf --max-target-positions 24"]
    if request.param == "moca":
        flags = [MOCA, "--moca-metric chrf --finetune-from-model", request.getfixturevalue("teacher")]
    if request.param == "moca-cmlm":
        flags = [MOCA, "--moca-metric chrf --arch cmlm_tiny --finetune-from-model", request.getfixturevalue("cmlm")]
    return [data, *flags, "--train-subset test --batch-size 3 --batch-size-valid 10 --lr 0.002"]


@pytest.fixture(scope="session")
def cmlm_model(built, cmlm, data):
    return built("cmlm-model", lambda path: mocamp("export", cmlm, "--data", data, "--out", path))


@pytest.fixture(scope="session")
def teacher_model(built, teacher, data):
    return built("teacher-model", lambda path: mocamp("export", teacher, "--data", data, "--out", path))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Work in a copy of the stored folders of format 1: `data`, `model`, `cmlm-run` and `moca-run`. They are tiny."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored"))
    return Path.cwd()


@pytest.fixture(scope="session")
def aligned_run(built, data, teacher):
    """It starts from a teacher of 1+2 layers, and has 2+1 itself."""

    def make(path):
        flags = "--encoder-layers 2 --decoder-layers 1 --max-update 300 --warmup-updates 20 --lr 0.01"
        outcome = fairseq("train", data, ALIGNED, flags, "--finetune-from-model", teacher, "--save-dir", path)
        (path / "log").write_text(outcome.log)

    return built("aligned-run", make)


@pytest.fixture(scope="session")
def aligned_model(built, aligned_run, data):
    checkpoint = aligned_run / "checkpoint_best.pt"
    return built("aligned-model", lambda path: mocamp("export", checkpoint, "--data", data, "--out", path))


@pytest.fixture(scope="session")
def stock_plugin(built):
    """A `--user-dir` that only lets stock fairseq read its own checkpoints under current torch."""

    def make(path):
        path.mkdir()
        (path / "__init__.py").write_text(
            "import argparse, torch\ntorch.serialization.add_safe_globals([argparse.Namespace])"
        )

    return built("stock_plugin", make)


@pytest.fixture(scope="session")
def corpora():
    if "MOCAMP_TEST_DATA" not in os.environ:
        pytest.skip("set MOCAMP_TEST_DATA to a folder with corpora/ to test on real text")
    return Path(os.environ["MOCAMP_TEST_DATA"], "corpora")


@pytest.fixture(scope="session")
def tiny_source(built):
    """Give a tiny random model of `tests.pretrained.tiny` by its name, in Hugging Face's format."""
    pytest.importorskip("transformers")
    from tests.pretrained.tiny import TINY

    return lambda name: built(f"tiny-{name}-source", TINY[name].save)


@pytest.fixture(scope="session")
def bart_source(built, raw):
    """A tiny random BART with a byte-level tokenizer, in Hugging Face's format."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")

    def make(path):
        backend = tokenizers.ByteLevelBPETokenizer()
        files = [str(raw / "train.en"), str(raw / "train.xx")]
        backend.train(files, vocab_size=500, special_tokens=list(SPECIAL_SYMBOLS), show_progress=False)
        backend.post_processor = tokenizers.processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), add_prefix_space=False
        )
        whole = tokenizers.Tokenizer.from_str(backend.to_str())
        transformers.PreTrainedTokenizerFast(tokenizer_object=whole, pad_token="<pad>").save_pretrained(path)
        sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in BART_SIZES.items()}
        config = transformers.BartConfig(vocab_size=whole.get_vocab_size(), d_model=16, **sizes)
        model = scramble(transformers.BartForConditionalGeneration(config), 0)
        model.generation_config.update(
            num_beams=3, no_repeat_ngram_size=2, min_length=4, max_length=12, forced_bos_token_id=0
        )
        model.save_pretrained(path)

    return built("bart-source", make)
