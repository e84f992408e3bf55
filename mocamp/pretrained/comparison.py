"""Compare one of our networks with its counterpart in Transformers."""

from typing import Any

import torch

from mocamp.families.autoregressive.scoring import prefix_states, prefix_tree
from mocamp.families.hypothesis import Row
from mocamp.nn.transformer import Transformer
from mocamp.pretrained.weights import HIDDEN, OriginalIds


@torch.no_grad()
def logit_gap(network: Transformer, model: Any, ids: OriginalIds, source: Row, target: Row) -> float:
    """Measure the largest difference between the two models' logits for a pair, which is given in our ids.

    Rows that our output bias hides are left out.
    """
    start, output_layer = network.config.start_token, network.decoder.output_projection
    tree = prefix_tree(torch.tensor([[target]]), start)
    ours = output_layer(prefix_states(network, torch.tensor([source]), tree))

    their_source, their_inputs = (torch.tensor([[ids[one] for one in row]]) for row in (source, [start, *target[:-1]]))
    theirs = model(input_ids=their_source, decoder_input_ids=their_inputs).logits[0]

    shown = range(len(ids)) if output_layer.bias is None else (output_layer.bias > HIDDEN).nonzero()[:, 0].tolist()
    return float((ours[:, shown] - theirs[:, [ids[one] for one in shown]]).abs().max())
