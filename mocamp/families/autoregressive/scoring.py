"""Token log-probabilities of several targets for each source, computing every shared prefix once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.candidates import Candidates
from mocamp.nn.grid import Grid
from mocamp.nn.output import chunk_rows, word_log_probs
from mocamp.nn.transformer import Transformer
from mocamp.symbols import PAD


class PrefixTree(NamedTuple):
    """The distinct prefixes of each source's targets, as M packed decoder inputs."""

    tokens: Tensor  # (M,) a prefix's last token
    positions: Tensor  # (M,)
    grid: Grid  # grouped by target; a node stands in each target that has its prefix, and sees the places before it
    by_source: Grid
    nodes: Tensor  # (B, K, N) the node that predicts each target token


def prefix_tree(targets: Tensor, start_token: int) -> PrefixTree:
    """Find the distinct prefixes of targets (B, K, N) that are padded on the right."""
    device, (_, count, length) = targets.device, targets.shape
    real = targets != PAD
    inputs = F.pad(targets[:, :, :-1], (1, 0), value=start_token).masked_fill(~real, PAD)
    same_prefix = (inputs[:, :, None] == inputs[:, None]).cumprod(3, dtype=torch.uint8)
    first = same_prefix.argmax(2)  # (B, K, N) the first target that has this prefix
    is_node = real & (first == torch.arange(count, device=device)[:, None])
    local = (is_node.flatten(1).cumsum(1) - 1).view_as(targets).gather(1, first)

    sizes = is_node.sum((1, 2))
    nodes = (local + (sizes.cumsum(0) - sizes)[:, None, None]).masked_fill(~real, 0)
    own_places = is_node.flatten().nonzero()[:, 0]
    causal = torch.ones(1, 1, length, length, dtype=torch.bool, device=device).tril()
    return PrefixTree(
        tokens=inputs.flatten()[own_places],
        positions=own_places % length,
        grid=Grid(len(targets) * count, length, own_places, causal, copies=nodes.flatten()),
        by_source=Grid.of(sizes.cpu(), device),
        nodes=nodes,
    )


def prefix_states(network: Transformer, source: Tensor, tree: PrefixTree) -> Tensor:
    """Run the decoder on each of a tree's prefixes. -> (M, D)."""
    decoder = network.decoder
    vectors, memory = decoder.embed_tokens(tree.tokens), network.encode(source)
    return decoder(vectors, tree.positions, tree.grid, by_source=tree.by_source, source=memory)


def next_tokens(network: Transformer, source: Tensor, target: Tensor) -> Tensor:
    """Find the likeliest token at each position, given the target's tokens before it. (B, S), (B, N) -> (B, N)."""
    tree, output_layer = prefix_tree(target[:, None], network.config.start_token), network.decoder.output_projection
    chunks = prefix_states(network, source, tree).split(chunk_rows(len(output_layer.weight), source.device))
    likeliest = torch.cat([output_layer(chunk).argmax(1) for chunk in chunks])
    return target.masked_scatter(target != PAD, likeliest)  # with one target a source, the nodes are in its order


def token_log_probs(network: Transformer, source: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Compute log p(y_t | y_<t, X), and the mean over the vocabulary there. (B, S), (B, K, N) -> (B, K, N) twice.

    Both are zero at padding.
    """
    tree = prefix_tree(targets, network.config.start_token)
    output, real = network.decoder.output_projection, targets != PAD
    states = prefix_states(network, source, tree)
    picked, mean = word_log_probs(states, output.weight, tree.nodes[real], targets[real], output.bias)
    zeros = picked.new_zeros(targets.shape)
    return zeros.masked_scatter(real, picked), zeros.masked_scatter(real, mean)


def scored_as_outputs(
    networks: Sequence[Transformer], source: Tensor, target: Tensor, decoding: Decoding
) -> Candidates:
    """Give each target (B, N) the score that beam search would, as the one candidate of its source (B, S)."""
    tokens = target[:, None]
    each = torch.stack([token_log_probs(network, source, tokens)[0].float() for network in networks])
    log_probs = (each.logsumexp(0) - math.log(len(networks))).masked_fill(tokens == PAD, 0)
    if decoding.opening is not None:  # the search counts it as certain
        log_probs[:, :, 0].masked_fill_(tokens[:, :, 0] == decoding.opening, 0)
    scores = log_probs.sum(2) / (tokens != PAD).sum(2).float() ** decoding.length_penalty
    return Candidates(tokens=tokens, log_probs=log_probs, scores=scores, capped=torch.zeros_like(scores).bool())
