"""The one entry to decoding, for `fairseq-generate`, validation, calibration and the Python API."""

from collections.abc import Sequence

from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.autoregressive.search import beam_search
from mocamp.families.cmlm.network import MaskedModel
from mocamp.families.cmlm.search import mask_predict
from mocamp.nn.candidates import Candidates
from mocamp.nn.transformer import Transformer


def search(
    networks: Sequence[Transformer],
    source: Tensor,
    decoding: Decoding,
    *,
    reference: Tensor | None = None,
    keep_history: bool = False,
) -> Candidates:
    """Decode padded sources (B, S) in the way that suits the networks, which are all of one kind.

    The keyword arguments are those of `mask_predict`.
    """
    masked = [network for network in networks if isinstance(network, MaskedModel)]
    if masked:
        return mask_predict(masked, source, decoding, reference=reference, keep_history=keep_history)
    return beam_search(networks, source, decoding)
