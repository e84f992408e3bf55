"""What the benchmark needs from mocamp beyond its public API. Only `schedules.py` reaches as far inside."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch
from benchmarks.decoding.workload import FIRST_WORD, VOCABULARY, made_up_word

from mocamp.errors import InputError
from mocamp.families.aligned.shortlist import CERTAIN, Shortlist
from mocamp.families.cmlm.network import Cmlm
from mocamp.formats.architecture import family_in, network_config
from mocamp.formats.dictionary import write_dictionary
from mocamp.formats.folder import WEIGHTS_FILE, Folder
from mocamp.formats.trained import write_model
from mocamp.symbols import SPECIAL_SYMBOLS

COMMON_WORDS = 500  # in a shortlist with random weights


def check_model_folder(path: Path) -> None:
    """Refuse a wrong path now, and not minutes into the run."""
    if not (path / WEIGHTS_FILE).is_file():
        raise InputError(f"{path} is not a model folder; make one with mocamp export")


def write_random_model(path: Path, arguments: Mapping[str, Any]) -> None:
    """Write a model folder with random weights and made-up words, from fairseq's arguments."""
    torch.manual_seed(0)
    network = family_in(arguments).network_class(network_config(arguments, VOCABULARY, VOCABULARY))
    network.initialize()
    for shortlist in (module for module in network.modules() if isinstance(module, Shortlist)):
        # No two source tokens share a translation, so a sentence's list is longer than a trained model's would be.
        shortlist.frequencies[FIRST_WORD : FIRST_WORD + COMMON_WORDS] = CERTAIN
        shortlist.translations.random_(FIRST_WORD, VOCABULARY)
    path.mkdir()
    folder = Folder(path=path, source_lang="src", target_lang="tgt")
    symbols = [*SPECIAL_SYMBOLS, *map(made_up_word, range(FIRST_WORD, VOCABULARY))]
    for language in ("src", "tgt"):
        write_dictionary(folder.dictionary(language), symbols)
    write_model(path, dict(arguments), network, folder)


def peaked_at(lengths: torch.Tensor, classes: int) -> torch.Tensor:
    """Make length logits that fall away from the given lengths. (B,) -> (B, classes)."""
    return -(torch.arange(classes, device=lengths.device) - lengths[:, None]).abs().float()


@cache
def dictate_cmlm_lengths() -> None:
    """From now on, make every CMLM in this process predict the length that a made-up source dictates."""
    read = Cmlm.read

    def read_dictated(network: Cmlm, source: torch.Tensor, **options: Any) -> tuple:
        memory, logits = read(network, source, **options)
        return memory, peaked_at(source[:, 0] - FIRST_WORD, logits.size(1))

    Cmlm.read = read_dictated


@cache
def tokenizers(path: Path) -> tuple[Any, Any]:
    """Open a model folder's tokenizers of sources and of targets."""
    folder = Folder.open(path)
    return folder.source, folder.target


def load_stock(path: Path, device: str) -> tuple[Any, Any, Any]:
    """Open a model folder with stock fairseq, as its model, configuration and task."""
    from fairseq.checkpoint_utils import load_model_ensemble_and_task

    import mocamp.plugin  # noqa: F401 - lets torch read the checkpoint

    (model,), config, task = load_model_ensemble_and_task([str(path / WEIGHTS_FILE)], {"data": str(path)})
    return model.to(device), config, task


@cache
def exported(path: Path, kind: str, scratch: Path) -> Path:
    """Export a model in the `--format` hf or ctranslate2, and give the new folder."""
    out = Path(tempfile.mkdtemp(dir=scratch), kind)
    subprocess.run([sys.executable, "-m", "mocamp", "export", path, "--format", kind, "--out", out], check=True)
    return out
