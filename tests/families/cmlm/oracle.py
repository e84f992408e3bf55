"""The paper, literally: one sentence and one length at a time, with no packing, sharing or chunking."""

import math
from itertools import pairwise

import torch

from mocamp.symbols import EOS

MASK = None


def attention(module, queries, keys):
    q, k, v = (
        project(x).view(len(x), module.heads, -1).transpose(0, 1)
        for project, x in ((module.q_proj, queries), (module.k_proj, keys), (module.v_proj, keys))
    )
    weights = (q @ k.transpose(1, 2) / math.sqrt(q.size(2))).softmax(2)
    return module.out_proj((weights @ v).transpose(0, 1).flatten(1))


def run_stack(stack, vectors, positions, source=None):
    x = torch.stack(vectors) * math.sqrt(stack.config.width) + stack.embed_positions(torch.tensor(positions) + 2)
    for layer in stack.layers:
        blocks = [(layer.self_attn_layer_norm, lambda h, layer=layer: attention(layer.self_attn, h, h))]
        if source is not None:
            blocks += [(layer.encoder_attn_layer_norm, lambda h, layer=layer: attention(layer.encoder_attn, h, source))]
        blocks += [(layer.final_layer_norm, lambda h, layer=layer: layer.fc2(layer.fc1(h).relu()))]
        for norm, block in blocks:
            x = x + block(norm(x)) if stack.config.pre_norm else norm(x + block(x))
    return stack.layer_norm(x)


def encode(network, source):
    """The states, and the log-probability of each length."""
    vectors = [*(network.encoder.embed_tokens.weight[token] for token in source), network.length_embedding]
    states = run_stack(network.encoder, vectors, [*range(len(source)), len(source) - 1])
    return states, network.length_projection(states[-1]).log_softmax(0)


def decode(network, states, words):
    """Log-probabilities at every position of a partly masked target."""
    table = network.decoder.embed_tokens.weight
    vectors = [network.mask_embedding if word is MASK else table[word] for word in [*words, EOS]]
    hidden = run_stack(network.decoder, vectors, list(range(len(vectors))), states)
    return network.decoder.output_projection(hidden).log_softmax(1)


@torch.no_grad()
def one_pass(networks, source, words, confidence, count, forced=None):
    """Predict the `count` least confident words again, in place."""
    masked = sorted(range(len(words)), key=lambda position: confidence[position])[:count]
    shown = [MASK if position in masked else word for position, word in enumerate(words)]
    each = [decode(network, encode(network, source)[0], shown).double().exp() for network in networks]
    probabilities = sum(each) / len(each)
    for position in masked:
        options = probabilities[position].tolist()
        best = max(range(EOS + 1, len(options)), key=options.__getitem__)
        words[position] = best if forced is None else forced[position]
        confidence[position] = options[words[position]]


def refine(networks, source, length, passes, forced=None):
    """The words after each pass, and their final probabilities."""
    words, confidence, history = [MASK] * length, [0.0] * length, []
    for step in range(passes):
        one_pass(networks, source, words, confidence, length * (passes - step) // passes, forced)
        history.append(list(words))
    return history, confidence


@torch.no_grad()
def fast_predict(network, source, passes, lengths, sure, nbest, never_doubles):
    """Fast mode as the manual describes it. (tokens, score) for each finished length, best first."""
    probabilities = encode(network, source)[1].tolist()
    kept = beam = sorted(range(1, len(probabilities)), key=lambda n: -probabilities[n])[:lengths]
    words, confidence, counts = {n: [MASK] * n for n in beam}, {n: [0.0] * n for n in beam}, {n: n for n in beam}

    def total(n):
        return sum(map(math.log, confidence[n]))

    for step in range(passes):
        if step:
            for n in kept:
                unsure = sum(probability < sure for probability in confidence[n])
                counts[n] = min(counts[n], unsure) * (passes - step) // (passes - step + 1)
            room = max(math.ceil([3, 2, 2, 1][min(step, 4) - 1] * lengths / 5), nbest)
            kept = sorted(kept, key=lambda n: -(total(n) + 0.6 * (n - beam[0])) / n)[:room]
        for n in kept:
            one_pass([network], source, words[n], confidence[n], counts[n])

    candidates = []
    for n in (n for n in beam if n in kept or not counts[n]):
        pairs = [(i, i + 1) for i in range(n - 1) if words[n][i] == words[n][i + 1] and words[n][i] in never_doubles]
        weaker = {first if confidence[n][first] < confidence[n][second] else second for first, second in pairs}
        if any(first == second for first, second in pairwise(source)):
            weaker = set()
        tokens = [word for i, word in enumerate(words[n]) if i not in weaker or confidence[n][i] >= sure]
        candidates.append(([*tokens, EOS], total(n) / n))
    return sorted(candidates, key=lambda candidate: -candidate[1])


@torch.no_grad()
def mask_predict(networks, source, passes, lengths):
    """(tokens, score) for each length, best first."""
    probabilities = sum(encode(network, source)[1].exp() for network in networks).tolist()
    candidates = []
    for length in sorted(range(1, len(probabilities)), key=lambda n: -probabilities[n])[:lengths]:
        history, confidence = refine(networks, source, length, passes)
        candidates.append(([*history[-1], EOS], sum(map(math.log, confidence)) / length))
    return sorted(candidates, key=lambda candidate: -candidate[1])


def loss(network, source, target, masked, smoothing):
    """The word loss and the length loss of one pair."""
    words = target[:-1]
    states, lengths = encode(network, source)
    log_probs = decode(network, states, [MASK if i in masked else word for i, word in enumerate(words)])
    terms = [-(1 - smoothing) * log_probs[i, words[i]] - smoothing * log_probs[i].mean() for i in masked]
    return sum(terms), -lengths[len(words)]
