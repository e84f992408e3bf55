"""The decoding contenders. Each turns a model folder into `decode(rows of ids) -> rows of ids`.

Random weights predict no sensible length, so that workload dictates each sentence's, in its first token: a CMLM
decodes the five lengths around it, and a beam search is held to the batch's mean.
"""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from benchmarks import schedules
from benchmarks.harness import quiet

import mocamp
from mocamp.api.batching import decode_rows, padded
from mocamp.formats.checkpoint import read_checkpoint
from mocamp.formats.folder import Folder
from mocamp.symbols import BOS, PAD

Rows = list[list[int]]
Decode = Callable[[Rows], Rows]
LENGTH_CODE = 4  # the first token less this is the length


def peaked_at(lengths: torch.Tensor, classes: int) -> torch.Tensor:
    return -(torch.arange(classes, device=lengths.device) - lengths[:, None]).abs().float()


def mean_length(rows: Rows) -> int:
    return round(mean(row[0] - LENGTH_CODE for row in rows))


def ours(path: Path, device: str, dictated: bool, settings: dict[str, Any]) -> Decode:
    model = mocamp.load(path, device=device)
    decoding = model.decoding(**settings)
    network = model.network_for(decoding)
    if dictated and model.is_cmlm:
        read = network.read

        def read_length(source: torch.Tensor, **options: Any) -> tuple:
            memory, logits = read(source, **options)
            return memory, peaked_at(source[:, 0] - LENGTH_CODE, logits.size(1))

        network.read = read_length

    def decode(rows: Rows) -> Rows:
        fixed = decoding
        if dictated and not model.is_cmlm:
            fixed = decoding.updated(dict.fromkeys(("min_len", "max_len_b"), mean_length(rows)))
        return [best.ids for (best,) in decode_rows(network, rows, fixed)]

    return decode


def replayed(path: Path, device: str, dictated: bool, recorded: schedules.Schedules) -> Decode:
    schedules.replay(recorded)
    return ours(path, device, dictated, {"passes": 10, "lengths": 5, "fast": True})


def load_stock(path: Path, device: str) -> tuple[Any, Any]:
    from fairseq.checkpoint_utils import load_model_ensemble_and_task

    import mocamp.plugin  # noqa: F401 - lets torch read the checkpoint

    (model,), cfg, task = load_model_ensemble_and_task([str(path / "model.pt")], {"data": str(path)})
    return model.to(device), (cfg, task)


def stock(path: Path, device: str, dictated: bool, options: dict[str, Any]) -> Decode:
    from fairseq import iterative_refinement_generator

    # Stock picks its best length with NumPy, which cannot read a GPU's tensors.
    iterative_refinement_generator.np = Namespace(argmax=lambda scores: int(torch.stack(scores).argmax()))
    model, (cfg, task) = load_stock(path, device)
    model.prepare_for_inference_(cfg)
    generator = task.build_generator([model], Namespace(**options))
    is_cmlm = "iter_decode_max_iter" in options

    def decode(rows: Rows) -> Rows:
        source = padded([[BOS] * is_cmlm + row for row in rows], torch.device(device))
        if dictated and is_cmlm:
            model.decoder.forward_length = lambda *_, **__: peaked_at(source[:, 1] - LENGTH_CODE + 2, 256)
        elif dictated:
            generator.min_len = generator.max_len_b = mean_length(rows)
        sample = {"net_input": {"src_tokens": source, "src_lengths": (source != PAD).sum(1)}}
        return [found[0]["tokens"].tolist() for found in task.inference_step(generator, [model], sample)]

    return decode


def convert_for_ctranslate2(path: Path, out: str) -> None:
    from ctranslate2.converters import FairseqConverter
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.models import ARCH_CONFIG_REGISTRY

    quiet()
    state = read_checkpoint(path / "model.pt")
    ARCH_CONFIG_REGISTRY[state["args"].arch](state["args"])  # the converter wants every argument spelled out
    state["args"] = convert_namespace_to_omegaconf(state["args"]).model
    torch.save(state, f"{out}/model.pt")
    FairseqConverter(f"{out}/model.pt", str(path)).convert(out, quantization="int8", force=True)


def ctranslate2(path: Path, device: str, dictated: bool, beam: int) -> Decode:
    import ctranslate2

    folder = Folder.open(path)
    with tempfile.TemporaryDirectory() as scratch:
        # Converting needs fairseq and the fp32 weights, which must not count towards this process's memory.
        helper = torch.multiprocessing.get_context("spawn").Process(
            target=convert_for_ctranslate2, args=(path, scratch)
        )
        helper.start()
        helper.join()
        translator = ctranslate2.Translator(scratch, device, compute_type="int8", intra_threads=torch.get_num_threads())
    ids = {symbol: index for index, symbol in enumerate(folder.target.symbols)}

    def decode(rows: Rows) -> Rows:
        limits = dict.fromkeys(("min_decoding_length", "max_decoding_length"), mean_length(rows)) if dictated else {}
        sources = [[folder.source.symbols[index] for index in row[:-1]] for row in rows]
        results = translator.translate_batch(sources, beam_size=beam, **limits)
        return [[ids[piece] for piece in result.hypotheses[0]] for result in results]

    return decode
