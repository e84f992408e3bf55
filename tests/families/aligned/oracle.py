"""The alignment model's definitions, by listing every alignment. It is slow, and only for a few slots."""

import math
from collections import Counter
from itertools import pairwise, product

import torch

from mocamp.nn.grid import Grid
from mocamp.symbols import BLANK, FIRST_WORD, PAD


def text_of(alignment):
    merged = [token for slot, token in enumerate(alignment) if slot == 0 or token != alignment[slot - 1]]
    return [token for token in merged if token != BLANK]


def alignments_of(words, slots):
    return [one for one in product([BLANK, *set(words)], repeat=slots) if text_of(one) == words]


def score(log_probs, alignment, slots=None):
    return sum(log_probs[slot, alignment[slot]] for slot in (range(len(alignment)) if slots is None else slots))


def slot_log_probs(network, source, shown=None):
    """One source's log-probabilities (T, V), with each slot's input spelled out. `shown` maps slots to tokens."""
    count, positions = network.slots_a_token, torch.arange(len(source))
    grid = Grid(1, len(source))
    states = network.encoder(network.encoder.embed_tokens(torch.tensor(source)), positions, grid)
    vectors = []
    for slot in range(count * len(source)):
        vector = states[slot // count] / network.decoder.scale + network.slot_embedding[slot % count]
        vectors.append(vector + network.decoder.embed_tokens.weight[shown[slot]] if slot in (shown or {}) else vector)
    memory = network.decoder.memorize(states, grid)
    slot_positions = torch.arange(len(vectors)) // count
    hidden = network.decoder(torch.stack(vectors), slot_positions, Grid(1, len(vectors)), source=memory)
    return network.decoder.output_projection(hidden).log_softmax(1)


def hints(network, source, words, noise):
    """The slots that training shows, as {slot: token}, and whether the target practises a later pass."""
    options, log_probs = network.config.options, slot_log_probs(network, source).detach()
    slots = range(len(log_probs))
    best = max(alignments_of(words, len(slots)), key=lambda one: score(log_probs, one))
    if noise[0] < options.refine:
        penalized = log_probs.clone()
        penalized[:, BLANK] -= network.blank_penalty.value
        penalized[:, BLANK + 1 : FIRST_WORD] = -math.inf
        guesses = penalized.argmax(1).tolist()
        confidences = [log_probs[slot, token].item() for slot, token in enumerate(guesses)]
        best = guesses if options.overlap else best
        count = max(math.ceil(sum(value < math.log(0.8) for value in confidences) * noise[1]), 1)
        hidden = sorted(slots, key=confidences.__getitem__)[:count]
        return {slot: best[slot] for slot in slots if slot not in hidden}, True
    wrong = sum(max([BLANK, *words], key=lambda token: log_probs[slot, token]) != best[slot] for slot in slots)
    rate = 0 if options.overlap else options.glance * wrong / len(slots)
    return {slot: best[slot] for slot in slots if noise[2 + slot] < rate}, False


def likelihood_loss(log_probs, words, shown, smoothing):
    free = [slot for slot in range(len(log_probs)) if slot not in shown]
    agreeing = [one for one in alignments_of(words, len(log_probs)) if all(one[s] == t for s, t in shown.items())]
    nll = -torch.stack([score(log_probs, one, free) + 0 * log_probs[0, 0] for one in agreeing]).logsumexp(0)
    return (1 - smoothing) * nll - smoothing * log_probs[free].mean(1).sum()


def overlap(log_probs, words, shown):
    """The F1 score of expected bigram counts. All words outside the text count as one, which never merges."""
    known = [BLANK, *set(words)]
    rows = [torch.eye(len(row))[shown[slot]] if slot in shown else row.exp() for slot, row in enumerate(log_probs)]
    probs = {token: torch.stack(rows)[:, token] for token in known}
    probs[PAD] = 1 - sum(probs.values())
    counts, length = Counter(), 0
    for alignment in product(probs, repeat=len(log_probs)):
        probability = math.prod(probs[token][slot] for slot, token in enumerate(alignment))
        text = text_of([-1 - slot if token == PAD else token for slot, token in enumerate(alignment)])
        length = length + probability * len(text)
        for bigram in pairwise(text):
            counts[bigram] = counts[bigram] + probability
    wanted = Counter(pairwise(words))
    matched = sum(min(counts[bigram], count) for bigram, count in wanted.items())
    return 2 * matched / max(max(length - 1, 0) + sum(wanted.values()), 1)


def choose(log_probs, penalty):
    words = [FIRST_WORD + int(row[FIRST_WORD:].argmax()) for row in log_probs]
    alignment = [word if row[word] > row[BLANK] else BLANK for word, row in zip(words, log_probs, strict=True)]
    for slot, (word, row) in enumerate(zip(words, log_probs, strict=True)):
        if alignment[slot] == BLANK and row[word] > row[BLANK] - penalty:
            neighbours = text_of(alignment[:slot])[-1:] + text_of(alignment[slot + 1 :])[:1]
            alignment[slot] = BLANK if word in neighbours else word
    return alignment


def search(networks, source, passes, penalty):
    """The best text, and its score."""

    def mixed(shown):
        return torch.stack([slot_log_probs(one, source, shown) for one in networks]).exp().mean(0).log().detach()

    log_probs = mixed({})
    alignment = choose(log_probs, penalty)
    for step in range(1, passes):
        confidence = {slot: log_probs[slot, token] for slot, token in enumerate(alignment)}
        unsure = sorted((slot for slot in confidence if confidence[slot].exp() < 0.8), key=confidence.get)
        hidden = unsure[: math.ceil(len(unsure) * (passes - step) / passes)]
        if hidden:
            log_probs[hidden] = mixed({slot: token for slot, token in enumerate(alignment) if slot not in hidden})[
                hidden
            ]
            alignment = choose(log_probs, penalty)
    text = text_of(alignment)
    return text, float(score(log_probs, alignment)) / (len(text) + 1)
