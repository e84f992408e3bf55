"""Compile one pass of an alignment model to an ONNX graph."""

import torch
from torch import Tensor, nn

from mocamp.families.aligned.alignments import HIDDEN
from mocamp.families.aligned.network import Aligned
from mocamp.nn.onnx import ONE_TEXT, export_graph, for_onnx
from mocamp.nn.onnx_products import TextInt8Projection
from mocamp.symbols import BLANK, EOS, FIRST_WORD, UNK


class OnePass(nn.Module):
    """The guesses for one source, among the words of its shortlist."""

    def __init__(self, network: Aligned) -> None:
        super().__init__()
        self.network = for_onnx(network, TextInt8Projection)
        self.output_vectors = network.decoder.output_projection.weight
        self.always = torch.cat([torch.tensor([BLANK]), network.shortlist.common_words()]).int()
        self.translations = network.shortlist.translations
        if network.config.share_input_embeddings:  # with one dictionary, a source token may always be copied
            copies = torch.arange(len(self.translations), dtype=torch.int32)
            self.translations = torch.cat(
                [self.translations, copies.masked_fill(copies < FIRST_WORD, BLANK)[:, None]], 1
            )

    def forward(self, source: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        """Find each slot's two best words (T, 2), and their log-probabilities and the blank's (T, 3)."""
        slots = self.network.read_rows(source[None], torch.arange(source.size(0)), ONE_TEXT, ONE_TEXT)
        states = self.network.predict(slots, shown).reshape(-1, self.output_vectors.size(1))

        offered = torch.cat([self.always, self.translations.index_select(0, source).reshape(-1)]).long()
        in_shortlist = torch.zeros(len(self.output_vectors), dtype=torch.bool)
        in_shortlist = in_shortlist.scatter(0, offered, torch.ones_like(offered, dtype=torch.bool))
        tokens = in_shortlist.nonzero().reshape(-1)  # in order, so the blank is first
        log_probs = (states @ self.output_vectors.index_select(0, tokens).t()).log_softmax(1)
        best, columns = log_probs[:, 1:].topk(2)
        return tokens[1:][columns], torch.cat([best, log_probs[:, :1]], 1)


def compile_pass(network: Aligned) -> bytes:
    """Export a network on a CPU as a graph in int8, which `runtime.CompiledModel` runs."""
    source = torch.tensor([UNK, UNK, EOS])
    shown = torch.full((network.slots_a_token * len(source),), HIDDEN)
    return export_graph(OnePass(network), {"source": source, "shown": shown}, outputs=["words", "log_probs"])
