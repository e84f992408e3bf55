"""The contenders: for trained models, and at base size with random weights."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.decoding import schedules
from benchmarks.decoding.contender import FAST, FULL_PRECISION, Contender

from mocamp.formats.folder import Folder

CTRANSLATE2_BEAM, CTRANSLATE2_GREEDY = "CTranslate2 beam 5", "CTranslate2 greedy"
TRANSFORMERS, CTRANSLATE2_IMPORTED = "Transformers", "CTranslate2"
STOCK_CMLM = "stock CMLM, T=10, ℓ=5"
STOCK_MASK_PREDICT = {"iter_decode_max_iter": 9, "iter_decode_force_max_iter": True, "iter_decode_with_beam": 5}
BASE = {"embed_dim": 512, "ffn_embed_dim": 2048, "layers": 6, "attention_heads": 8}


def trained(args: Namespace) -> list[Contender]:
    """List the contenders for the model folders that were given."""
    found = []
    if args.teacher:
        found += [
            exact := ours("mocamp beam 5", {"beam": 5}, model=args.teacher, batch_sizes=(None, 32)),
            in_fast_mode(exact),
            ctranslate2(CTRANSLATE2_BEAM, 5, args.device, model=args.teacher, batch_sizes=(32, 8, 16, 64, 128)),
            ctranslate2(CTRANSLATE2_GREEDY, 1, args.device, model=args.teacher, batch_sizes=(64, 16, 32, 128, 256)),
        ]
    if args.imported:
        found += imported(args.imported, args.device)
    if args.shallow:
        name = "shallow student, greedy in CTranslate2"
        found.append(ctranslate2(name, 1, args.device, model=args.shallow, batch_sizes=(64, 16, 32, 128, 256)))
    if args.stock_cmlm:
        found.append(stock(STOCK_CMLM, STOCK_MASK_PREDICT, model=args.stock_cmlm, batch_sizes=(8, 16)))
    if args.cmlm:
        exact = ours("mocamp CMLM", {}, model=args.cmlm, batch_sizes=(None, 32))
        found += [exact, in_fast_mode(exact)]
    for number, model in enumerate(args.student, 1):
        name = f"mocamp student {number}" if len(args.student) > 1 else "mocamp student"
        found += [
            ours(f"{name}, exact", {}, model=model),
            ours(f"{name}, best precision", {}, model=model, precisions=(FAST, FULL_PRECISION)),
        ]
    return found


def imported(model: Path, device: str) -> list[Contender]:
    """List the contenders for an imported model. The peers run its export."""
    folder = Folder.open(model)
    decoding, peer = (
        folder.default_decoding(),
        {"model": model, "prefix": folder.imported.prefix if folder.imported else ""},
    )
    converted = ctranslate2(CTRANSLATE2_IMPORTED, decoding.beam, device, **peer, batch_sizes=(16, 8, 32))
    search = {
        "length_penalty": decoding.length_penalty,
        "no_repeat_ngram_size": decoding.no_repeat_ngram,
        "min_decoding_length": decoding.min_len,
        "max_decoding_length": decoding.max_len_b or 200,
    }
    return [
        Contender(name=TRANSFORMERS, engine="hugging_face", **peer, batch_sizes=(16, 8, 32)),
        replace(converted, options={**converted.options, **search}),
        exact := ours("mocamp", {"beam": decoding.beam}, model=model, batch_sizes=(None, 16)),
        in_fast_mode(exact),
    ]


def base_size(args: Namespace, scratch: Path) -> list[Contender]:
    """List the contenders with random weights. Those of the paper's sizes have 6 layers on each side."""
    transformer, cmlm = random_model("transformer", scratch), random_model("cmlm_base", scratch)
    ten_passes = ours("mocamp CMLM, T=10, ℓ=5", {"passes": 10, "lengths": 5}, **cmlm)
    four_passes = ours("mocamp CMLM, T=4, ℓ=5", {"passes": 4, "lengths": 5}, **cmlm)
    found = [
        stock(STOCK_CMLM, STOCK_MASK_PREDICT, **random_model("cmlm_transformer", scratch), batch_sizes=(4, 1)),
        ten_passes,
        in_fast_mode(ten_passes),
        four_passes,
        in_fast_mode(four_passes),
        stock("stock beam 5", {"beam": 5}, **transformer, batch_sizes=(16, 32)),
        beam := ours("mocamp beam 5", {"beam": 5}, **transformer, batch_sizes=(16, 8, 32)),
        in_fast_mode(beam),
        ctranslate2(CTRANSLATE2_BEAM, 5, args.device, **transformer, batch_sizes=(16, 8, 32)),
        ctranslate2(CTRANSLATE2_GREEDY, 1, args.device, **transformer, batch_sizes=(32, 16, 64)),
        one_pass(scratch),
    ]
    if args.replay:
        fast = in_fast_mode(ten_passes)
        options = {**fast.options, "replay": schedules.record(*args.replay)}
        found.append(replace(fast, name=f"{fast.name}, replayed", options=options))
    return found


def one_pass(scratch: Path) -> Contender:
    """Describe one pass of `aligned_base`: 6 encoder layers, 2 decoder layers and 2 slots for each source token."""
    model = random_model("aligned_base", scratch, decoder_layers=2)
    return ours("mocamp one pass", {"passes": 1}, **model, precisions=(FAST, FULL_PRECISION))


def random_model(arch: str, scratch: Path, **changes: Any) -> dict[str, Any]:
    """Give the fields of a `Contender` whose model is of base size, but for changes to fairseq's arguments."""
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in BASE.items()}
    return {"model": scratch / arch, "random_weights": {"arch": arch, "share_all_embeddings": True, **sizes, **changes}}


def ours(name: str, options: dict[str, Any], **fields: Any) -> Contender:
    """Describe a contender that mocamp runs."""
    return Contender(name=name, engine="ours", options=options, **fields)


def in_fast_mode(exact: Contender) -> Contender:
    """Describe a contender with `--fast`, to be reported beside the exact one."""
    return replace(exact, name=f"{exact.name}, --fast", precisions=(FAST,))


def stock(name: str, options: dict[str, Any], **fields: Any) -> Contender:
    """Describe a contender that stock fairseq runs."""
    return Contender(name=name, engine="stock", options=options, **fields)


def ctranslate2(name: str, beam: int, device: str, **fields: Any) -> Contender:
    """Describe a contender that CTranslate2 runs."""
    precisions = ("int8", FULL_PRECISION) if device == "cpu" else ("float16", "int8_float16", FULL_PRECISION)
    return Contender(name=name, engine="ctranslate", options={"beam_size": beam}, precisions=precisions, **fields)
