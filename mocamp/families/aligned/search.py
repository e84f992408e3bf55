"""Run alignment models in PyTorch, on any device."""

from collections.abc import Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.families.aligned.alignments import HIDDEN, Decoded, Guesses, confidences, hypotheses
from mocamp.families.aligned.network import Aligned
from mocamp.families.batching import batches_by_length
from mocamp.families.candidates import Candidates, Request, padded
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.nn.graphs import call, rounded_up
from mocamp.nn.output import chunk_rows, mixed_log_probs, top_k
from mocamp.symbols import BLANK, EOS, FIRST_WORD, PAD


def guess(networks: Sequence[Aligned], sources: Sequence[Row], shown: Sequence[Row] | None) -> list[Guesses]:
    """Run an ensemble over batches of the sources, and give each one's guesses back in order."""
    first, found = networks[0], {}
    for batch in batches_by_length(sources, first.slots_a_token, first):
        source = padded([sources[index] for index in batch], first.device)
        graphs = first.graphs_for(source, first.slots_a_token)
        if graphs is not None:
            source = F.pad(source, (0, rounded_up(source.size(1), 16) - source.size(1)), value=PAD)
        known = None
        if shown is not None:
            known = padded([shown[index] for index in batch], first.device)
            known = F.pad(known, (0, first.slots_a_token * source.size(1) - known.size(1)), value=HIDDEN)
        words, log_probs = call(graphs, guess_batch, networks, source, known, graphs is None)
        for index, own_words, own_log_probs in zip(batch, words.tolist(), log_probs.tolist(), strict=True):
            count = first.slots_a_token * len(sources[index])
            found[index] = Guesses(*(values[:count] for values in own_words + own_log_probs))
    return [found[index] for index in range(len(sources))]


def guess_batch(
    networks: Sequence[Aligned], source: Tensor, shown: Tensor | None, packed: bool
) -> tuple[Tensor, Tensor]:
    """Find each slot's two best words (B, 2, T), and their log-probabilities and the blank's (B, 3, T)."""
    all_slots = [network.read(source, packed=packed) for network in networks]
    grid, size = all_slots[0].grid, chunk_rows(networks[0].config.decoder.vocabulary, source.device)
    known = None if shown is None else grid.pack(shown)
    states = [network.predict(slots, known).split(size) for network, slots in zip(networks, all_slots, strict=True)]
    words, log_probs = [], []
    for chunks in zip(*states, strict=True):
        mixed = mixed_log_probs(
            [one.decoder.output_projection(rows) for one, rows in zip(networks, chunks, strict=True)]
        )
        best, columns = top_k(mixed[:, FIRST_WORD:], 2)
        words.append(FIRST_WORD + columns)
        log_probs.append(torch.cat([best, mixed[:, BLANK, None]], 1))
    return grid.pad(torch.cat(words)).mT, grid.pad(torch.cat(log_probs)).mT


def as_candidates(results: Sequence[Decoded], request: Request, device: torch.device) -> Candidates:
    """Put decoded sources into tensors, as fairseq's commands and MoCa take them."""
    missing = Hypothesis([], -torch.inf, capped=False)
    found, log_probs = [], []
    for result in results:
        own = hypotheses(result, nbest=request.nbest)
        found += own + [missing] * (request.nbest - len(own))
        log_probs += [_word_log_probs(result)] + [[one.score] * len(one.ids) for one in found[-request.nbest :][1:]]
    shape = (len(results), request.nbest)
    tokens = padded([[*one.ids, EOS] for one in found], device)
    width = tokens.size(1)
    history, predicted = _history(results, request.nbest, device) if request.keep_history else (None, None)
    return Candidates(
        tokens=tokens.unflatten(0, shape),
        log_probs=torch.tensor([row + [0.0] * (width - len(row)) for row in log_probs], device=device).view(*shape, -1),
        scores=torch.tensor([one.score for one in found], device=device).view(shape),
        capped=torch.tensor([one.capped for one in found], device=device).view(shape),
        history=history,
        predicted=predicted,
    )


def _word_log_probs(result: Decoded) -> list[float]:
    """Give each word of the best text the log-probability of its surest slot."""
    alignment = result.passes[-1].ids
    runs = groupby(zip(alignment, confidences(result.guesses, alignment), strict=True), key=lambda pair: pair[0])
    return [max(log_prob for _, log_prob in run) for token, run in runs if token != BLANK]


def _history(results: Sequence[Decoded], nbest: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Stack the alignments, and the slots that each pass filled. -> (B, K, passes, T) each."""
    steps = max(len(result.passes) for result in results)
    slots = max(len(result.passes[0].ids) for result in results)
    history = torch.full((len(results), 1, steps, slots), PAD)
    predicted = torch.zeros_like(history, dtype=torch.bool)
    for index, result in enumerate(results):
        for step, (ids, filled) in enumerate(result.passes):
            history[index, 0, step:, : len(ids)] = torch.tensor(ids)
            predicted[index, 0, step, : len(ids)] = torch.tensor(filled)
    return history.to(device).expand(-1, nbest, -1, -1), predicted.to(device).expand(-1, nbest, -1, -1)
