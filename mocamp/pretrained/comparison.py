"""Compare one of our networks with its counterpart in Transformers."""

from typing import Any

import torch

from mocamp.families.hypothesis import Row
from mocamp.nn.grid import Grid
from mocamp.nn.transformer import Transformer
from mocamp.pretrained.weights import HIDDEN, OriginalIds


@torch.no_grad()
def logit_gap(network: Transformer, model: Any, ids: OriginalIds, source: Row, target: Row) -> float:
    """Measure the largest difference between the two models' logits for a pair, which is given in our ids.

    Rows that our output bias hides are left out.
    """
    inputs, output_layer = [network.config.start_token, *target[:-1]], network.decoder.output_projection
    ours = output_layer(_decoder_states(network, source, inputs))

    their_source, their_inputs = (torch.tensor([[ids[one] for one in row]]) for row in (source, inputs))
    theirs = model(input_ids=their_source, decoder_input_ids=their_inputs).logits[0]

    shown = range(len(ids)) if output_layer.bias is None else (output_layer.bias > HIDDEN).nonzero()[:, 0].tolist()
    return float((ours[:, shown] - theirs[:, [ids[one] for one in shown]]).abs().max())


def _decoder_states(network: Transformer, source: Row, inputs: Row) -> torch.Tensor:
    """Run the decoder on its inputs, each of which sees those before it. -> (N, D)."""
    size, memory = len(inputs), network.encode(torch.tensor([source]))
    causal = Grid(1, size, mask=torch.ones(1, 1, size, size, dtype=torch.bool).tril())
    vectors = network.decoder.embed_tokens(torch.tensor(inputs))
    return network.decoder(vectors, torch.arange(size), causal, by_source=Grid(1, size), source=memory)
