"""A MoCa step: ours against the plain one (stock generator, source states repeated K times, rouge-score).

Both use the default diverse search, with a group for each candidate, and no dropout. Generation includes moving the
shadow, and for ours rounding its weights to int8 again.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from benchmarks.decoding.internals import load_stock
from benchmarks.harness import TimedProcess, clock, machine, print_table

import mocamp
from mocamp.decoding import Decoding
from mocamp.families.base import Batch
from mocamp.families.candidates import Request, padded
from mocamp.families.noise import fixed_noise
from mocamp.formats.folder import Folder
from mocamp.formats.text import read_pairs
from mocamp.formats.tokenizers import cut
from mocamp.metrics import MetricOptions, build_metric
from mocamp.metrics.rouge import split_sentences
from mocamp.moca.candidates import rank_candidates
from mocamp.moca.loss import Objective, moca_losses
from mocamp.moca.shadow import Shadow
from mocamp.nn.products import bf16_products
from mocamp.symbols import BOS, EOS, PAD

OBJECTIVE = Objective(margin=0.01, length_exponent=1.0, likelihood_weight=1.0)
Rows = list[list[int]]
Step = Callable[[Rows, Rows], tuple[float, ...]]  # -> seconds to generate, to judge and to score; activation MB


@contextmanager
def activations(model: torch.nn.Module) -> Iterator[dict[int, int]]:
    """The bytes of every tensor, other than a weight, that is kept for the backward pass."""
    weights, kept = {weight.data_ptr() for weight in model.parameters()}, {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield kept


def timed(model: torch.nn.Module, generate: Callable, judge: Callable, score: Callable) -> Step:
    def step(sources: Rows, targets: Rows) -> tuple[float, ...]:
        source, target = (padded(rows, next(model.parameters()).device) for rows in (sources, targets))
        model.zero_grad()
        started, found, generated = clock(), generate(source), clock()
        ranked, judged = judge(found, targets), clock()
        with activations(model) as kept:
            loss = score(source, target, ranked)
        loss.backward()
        return generated - started, judged - generated, clock() - judged, sum(kept.values()) / 2**20

    return step


def ours(path: Path, device: str, decoding: Decoding, bf16: bool) -> Step:
    model = mocamp.load(path, device=device)
    network, text = model.network.requires_grad_(), model.folder.target.decode
    shadow, metric = Shadow(network, 0.99), build_metric("rouge", [], MetricOptions(language="en"))

    def score(source: torch.Tensor, target: torch.Tensor, ranked: Any) -> torch.Tensor:
        noise = partial(fixed_noise, torch.arange(len(source), device=source.device))
        batch = Batch(source=source, target=target, smoothing=0.0, noise=noise)
        with bf16_products(source.device) if bf16 else nullcontext():
            return moca_losses(network, batch, ranked, OBJECTIVE).total

    def generate(source: torch.Tensor) -> Any:
        shadow.follow(network)
        with bf16_products(source.device) if bf16 else nullcontext():
            return shadow.search(source, decoding, Request(nbest=decoding.beam))

    return timed(
        network,
        generate,
        lambda found, targets: rank_candidates(found, [text(row) for row in targets], text, metric.judge),
        score,
    )


def plain(path: Path, device: str, decoding: Decoding) -> Step:
    from fairseq.search import DiverseBeamSearch
    from fairseq.sequence_generator import SequenceGenerator
    from rouge_score.rouge_scorer import RougeScorer

    (model, _, task), (shadow, _, _) = load_stock(path, device), load_stock(path, device)
    search = DiverseBeamSearch(task.target_dictionary, decoding.groups, decoding.diversity)
    lengths = {"min_len": decoding.min_len, "max_len_b": decoding.max_len_b}
    generator = SequenceGenerator([shadow], task.target_dictionary, decoding.beam, search_strategy=search, **lengths)
    text, rouge = Folder.open(path).target.decode, RougeScorer(["rouge1", "rouge2", "rougeLsum"], use_stemmer=True)

    def generate(source: torch.Tensor) -> Any:
        with torch.no_grad():
            for own, other in zip(shadow.parameters(), model.parameters(), strict=True):
                own.lerp_(other, 0.01)
        inputs = {"src_tokens": source, "src_lengths": (source != PAD).sum(1)}
        sample = {"id": torch.arange(len(source), device=source.device), "net_input": inputs}
        return generator.generate([], sample, prefix_tokens=source[:, :1] * BOS if decoding.force_bos else None)

    def judge(found: Any, targets: Rows) -> list[list[tuple[float, list[int]]]]:
        ranked = []
        for hypotheses, target in zip(found, targets, strict=True):
            distinct: dict[str, list[int]] = {}
            for hypothesis in hypotheses:
                distinct.setdefault(text(hypothesis["tokens"].tolist()), hypothesis["tokens"].tolist())
            reference, *texts = ("\n".join(split_sentences(one)) for one in (text(target), *distinct))
            values = [round(sum(score.fmeasure for score in rouge.score(reference, one).values()), 9) for one in texts]
            ranked.append(sorted(zip(values, distinct.values(), strict=True), key=lambda pair: -pair[0]))
        return ranked

    def score(source: torch.Tensor, target: torch.Tensor, ranked: Any) -> torch.Tensor:
        groups = [[row, *(ids for _, ids in pairs)] for row, pairs in zip(target.tolist(), ranked, strict=True)]
        rows = padded([row for group in groups for row in group], source.device)
        owners = torch.tensor([index for index, group in enumerate(groups) for _ in group], device=source.device)
        states = model.encoder.reorder_encoder_out(model.encoder(source, None), owners)
        inputs = F.pad(rows[:, :-1], (1, 0), value=EOS).masked_fill(rows == PAD, PAD)
        log_probs = model.decoder(inputs, states)[0].log_softmax(2).gather(2, rows[:, :, None])[:, :, 0]
        means, loss = (log_probs * (rows != PAD)).sum(1) / (rows != PAD).sum(1), 0
        for scores, pairs in zip(means.split([len(group) for group in groups]), ranked, strict=True):
            quality, ranks = scores.new_tensor([value for value, _ in pairs]), torch.arange(len(pairs)).to(scores)
            hinges = (scores[1:] - scores[1:, None] + (ranks - ranks[:, None]) * OBJECTIVE.margin).relu()
            loss = loss + hinges[quality[:, None] > quality].sum() - scores[0]
        return loss

    return timed(model.eval(), generate, judge, score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Transformer's or a BART's folder")
    parser.add_argument("texts", type=Path, nargs="+", metavar="FILE", help="sources and references, or JSON Lines")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--candidates", type=int, default=16)
    parser.add_argument("--source-tokens", type=int, help="take only sources this long or longer, and cut them to it")
    parser.add_argument("--target-tokens", type=int, help="hold candidates to this length")
    parser.add_argument("--rounds", type=int, default=3, help="each has a new batch")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bf16-products", action="store_true", help="for ours")
    args = parser.parse_args()

    folder = Folder.open(args.model)
    sources, targets = zip(*read_pairs(args.texts, ("source", "target")), strict=True)
    encoded = zip(folder.source.encode(sources), folder.target.encode(targets), strict=True)
    pairs = [
        (cut(ids, args.source_tokens or 1024), other) for ids, other in encoded if len(ids) >= (args.source_tokens or 0)
    ]
    lengths = {"min_len": args.target_tokens or 1, "max_len_b": args.target_tokens or 200}
    search = {"beam": args.candidates, "groups": args.candidates, "diversity": 1.0}
    decoding = Decoding(force_bos=folder.decoding.get("force_bos", False), **search, **lengths)
    contenders = {
        "plain": TimedProcess(plain, args.model, args.device, decoding, threads=args.threads),
        "ours": TimedProcess(ours, args.model, args.device, decoding, args.bf16_products, threads=args.threads),
    }
    for contender in contenders.values():
        contender.time([cut(pairs[0][0], 8)], [pairs[0][1]])
    results: dict[str, list[tuple[float, ...]]] = {name: [] for name in contenders}
    for index in range(args.rounds):
        batch = [list(side) for side in zip(*pairs[index * args.batch : (index + 1) * args.batch], strict=True)]
        for name, contender in contenders.items():
            seconds, parts = contender.time(*batch)
            results[name].append((seconds, *parts))

    print(f"{machine(args.threads)}, {args.device}. Seconds a step, the median of {args.rounds} batches.\n")
    medians = {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in results.items()}
    rows = [
        [name, *(f"{value:.3f}" for value in row[:4]), f"{row[4]:.0f}", f"{contenders[name].peak_mb:.0f}"]
        for name, row in medians.items()
    ]
    print_table(["Step", "Total", "Generation", "Metric", "Scoring", "Activations, MB", "Peak MB"], rows)
    print(f"Ours is {medians['plain'][0] / medians['ours'][0]:.2f} times as fast.")


if __name__ == "__main__":
    main()
