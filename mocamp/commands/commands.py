"""From parsed arguments to the workflow's functions."""

import json
from argparse import Namespace
from typing import Any

from mocamp.errors import InputError

SETTINGS = (
    "passes",
    "lengths",
    "beam",
    "length_penalty",
    "no_repeat_ngram",
    "min_len",
    "max_len_a",
    "max_len_b",
    "fast",
)


def _settings(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in SETTINGS}


def demo(args: Namespace) -> None:
    from mocamp.commands.demo import demo

    demo(args.out, args.updates)


def prepare(args: Namespace) -> None:
    from mocamp.commands.prepare import Preparation, prepare

    plan = Preparation(
        splits={split: paths for split in ("train", "valid", "test") if (paths := getattr(args, split))},
        fields=(args.source_field, args.target_field),
        languages=(args.source_lang, args.target_lang),
        limits=(args.max_source_positions, args.max_target_positions),
        vocab_size=args.vocab_size,
        tokenizer_from=args.tokenizer_from,
    )
    prepare(plan, args.out, overwrite=args.overwrite)


def distill(args: Namespace) -> None:
    from mocamp.commands.distill import distill

    options = {name: getattr(args, name) for name in ("extra", "shard", "device", "overwrite")}
    distill(args.data, args.teacher, args.out, settings=_settings(args), **options)


def average(args: Namespace) -> None:
    from mocamp.commands.average import average

    average(args.checkpoints, args.out, best=args.best, overwrite=args.overwrite)


def export(args: Namespace) -> None:
    tokenizer = {"sentencepiece_model": args.sentencepiece_model, "bpe_codes": args.bpe_codes, "moses": args.moses}
    if args.format == "hf":
        if any(tokenizer.values()):
            raise InputError("--format hf keeps BART's own tokenizer; leave out the tokenizer flags")
        from mocamp.pretrained.bart import export_bart

        export_bart(args.checkpoint, args.data, args.out, overwrite=args.overwrite)
    else:
        from mocamp.commands.export import export

        export(args.checkpoint, args.data, args.out, overwrite=args.overwrite, **tokenizer)


def import_(args: Namespace) -> None:
    from mocamp.pretrained.bart import import_bart

    import_bart(args.name, args.out, overwrite=args.overwrite)


def generate(args: Namespace) -> None:
    from mocamp.commands.generate import generate

    options = {name: getattr(args, name) for name in ("field", "nbest", "trace", "device", "overwrite")}
    generate(args.model, args.input, args.output, settings=_settings(args), **options)


def score(args: Namespace) -> None:
    from mocamp.commands.score import format_report, score
    from mocamp.metrics import MetricOptions

    names = ("language", "tokenize", "bertscore_model", "bertscore_layer", "device")
    options = MetricOptions(**{name: getattr(args, name) for name in names})
    fields = (args.hyp_field, args.ref_field)
    report = score(args.hyp, args.ref, args.metric, baseline=args.baseline, fields=fields, options=options)
    print(json.dumps(report) if args.json else format_report(report))


def sweep(args: Namespace) -> None:
    from mocamp.commands.sweep import sweep

    names = ("passes", "lengths", "beams", "against", "metric", "device", "overwrite")
    print(sweep(args.model, args.source, args.ref, args.out, **{name: getattr(args, name) for name in names}))
