"""Mask-predict with a length beam."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mocamp.cmlm.masking import remask_counts
from mocamp.cmlm.network import MaskedModel
from mocamp.decoding import Decoding
from mocamp.nn.attention import Memory
from mocamp.nn.candidates import Candidates, length_limits
from mocamp.nn.grid import Grid, pack_tokens
from mocamp.nn.output import chunk_rows, mixed_log_probs, top_k
from mocamp.symbols import BOS, EOS, PAD


@torch.no_grad()
def mask_predict(
    networks: Sequence[MaskedModel],
    source: Tensor,
    decoding: Decoding,
    *,
    reference: Tensor | None = None,
    force_words: bool = False,
    keep_history: bool = False,
) -> Candidates:
    """Decode padded sources (B, S) with an ensemble.

    Given padded references (B, N), decode at their lengths alone; with `force_words`, also fill in their words,
    which scores them as the search would.
    """
    memories, length_logits = zip(*(network.read(source) for network in networks), strict=True)
    ceiling = min(network.max_words for network in networks)
    limits = length_limits(source, decoding, default=ceiling, ceiling=ceiling)
    if reference is None:
        log_probs = mixed_log_probs([logits[:, : ceiling + 1] for logits in length_logits])
        lengths, possible = likeliest_lengths(log_probs, decoding.lengths, decoding.min_len, limits)
    else:
        lengths = ((reference != PAD).sum(1, keepdim=True) - 1).clamp(max=ceiling)
        possible = torch.ones_like(lengths, dtype=torch.bool)

    canvas = Canvas(lengths, networks[0].lead)
    if reference is not None and force_words:
        canvas.tokens = pack_tokens(reference)[0] if not canvas.lead else _with_bos(reference)
    history, predicted = [], []
    for places in canvas.schedule(decoding.passes):
        masked = canvas.least_confident(*places)
        if len(masked):
            canvas.fill(masked, networks, memories, keep_words=force_words)
        if keep_history:
            history.append(canvas.unpack(canvas.tokens, PAD))
            predicted.append(canvas.unpack(torch.zeros_like(canvas.is_word).index_fill_(0, masked, True), False))

    log_probs = canvas.unpack(canvas.confidence, 0)
    return Candidates(
        tokens=canvas.unpack(canvas.tokens, PAD),
        log_probs=log_probs,
        scores=(log_probs.sum(2) / lengths.clamp(min=1)).masked_fill(~possible, -torch.inf),
        capped=lengths >= limits[:, None],
        history=torch.stack(history, 2) if keep_history else None,
        predicted=torch.stack(predicted, 2) if keep_history else None,
    ).ranked()


def _with_bos(reference: Tensor) -> Tensor:
    return pack_tokens(torch.nn.functional.pad(reference, (1, 0), value=BOS))[0]


def likeliest_lengths(log_probs: Tensor, count: int, least: int, limits: Tensor) -> tuple[Tensor, Tensor]:
    """The length beam. (B, lengths), (B,) -> the lengths (B, L), and whether the limits allow each (B, L)."""
    options = torch.arange(log_probs.size(1), device=log_probs.device)
    allowed = (options >= limits.clamp(max=max(least, 1))[:, None]) & (options <= limits[:, None])
    lengths = log_probs.masked_fill(~allowed, -torch.inf).topk(min(count, len(options) - 1)).indices
    possible = allowed.gather(1, lengths)
    return lengths.masked_fill(~possible, 1), possible


class Canvas:
    """The tokens and log-confidences of all candidates, packed into M rows.

    The lengths reach the host once, here. They fix every later shape, so no pass waits for the device.
    """

    def __init__(self, lengths: Tensor, lead: int) -> None:
        self.device, self.lead, self.lengths = lengths.device, lead, lengths.cpu()
        sizes = self.lengths + lead + 1
        self.grid = Grid.of(sizes.flatten(), self.device)
        self.by_source = Grid.of(sizes.sum(1), self.device)
        self.starts = (sizes.flatten().cumsum(0) - sizes.flatten()).to(self.device)
        owners, self.positions = self.grid.places(self.device)
        self.is_word = (self.positions >= lead) & (self.positions < lead + lengths.flatten()[owners])
        self.tokens = torch.where(self.positions < lead, BOS, EOS)
        self.confidence = torch.zeros(len(owners), device=self.device)

    def schedule(self, passes: int) -> list[tuple[Tensor, Tensor]]:
        """For each pass, the candidate and the confidence rank of every position that it masks."""
        counts = (remask_counts(self.lengths, step, passes).flatten() for step in range(passes))
        return [Grid.of(count, self.device).places(self.device) for count in counts]

    def least_confident(self, candidates: Tensor, ranks: Tensor) -> Tensor:
        """The rows at these confidence ranks; of equals, the earlier position comes first. (P,), (P,) -> (P,)."""
        confidence = self.grid.pad(self.confidence.nan_to_num().masked_fill(~self.is_word, 1), 1)
        return self.starts[candidates] + confidence.argsort(dim=1, stable=True)[candidates, ranks]

    def fill(
        self, masked: Tensor, networks: Sequence[MaskedModel], memories: Sequence[list[Memory]], *, keep_words: bool
    ) -> None:
        """One pass: each masked row takes its likeliest word, and that word's probability as its confidence."""
        size = chunk_rows(networks[0].config.decoder.vocabulary, self.device)
        states = [
            network.predict(self.tokens, masked, self.positions, self.grid, self.by_source, memory).split(size)
            for network, memory in zip(networks, memories, strict=True)
        ]
        for rows, *chunks in zip(masked.split(size), *states, strict=True):
            log_probs = mixed_log_probs(
                [network.decoder.output_projection(chunk) for network, chunk in zip(networks, chunks, strict=True)]
            )
            if keep_words:
                self.confidence[rows] = log_probs.gather(1, self.tokens[rows, None])[:, 0]
            else:
                confidence, words = top_k(log_probs[:, EOS + 1 :], 1)  # never BOS, padding or EOS
                self.confidence[rows], self.tokens[rows] = confidence[:, 0], words[:, 0] + EOS + 1

    def unpack(self, rows: Tensor, padding: float) -> Tensor:
        """(M,) -> (B, L, N), without the leading BOS."""
        return self.grid.pad(rows, padding)[:, self.lead :].unflatten(0, self.lengths.shape).clone()
