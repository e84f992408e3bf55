"""fairseq's generation flags and hypotheses, translated to and from ours."""

from typing import Any

from mocamp.nn.candidates import Candidates
from mocamp.symbols import PAD

# With each flag, the values that ask for nothing.
NEVER_HONOURED: dict[str, tuple[Any, ...]] = {
    "sampling_topk": (-1,),
    "sampling_topp": (-1,),
    "temperature": (1,),
    "unkpen": (0,),
    "unnormalized": (False,),
    "match_source_len": (False,),
    "prefix_size": (0,),
    "constraints": (None,),
    "diversity_rate": (-1,),
    "print_alignment": (None,),
    "replace_unk": (None,),
    "lm_path": (None,),
    "retain_dropout": (False,),
    "decoding_format": (None,),
    "eos_token": (None,),
    "iter_decode_eos_penalty": (0,),
}


def hypotheses(candidates: Candidates, count: int, steps: int) -> list[list[dict[str, Any]]]:
    """The `count` best of each source, as fairseq's commands expect them."""
    best = candidates.best(count)
    results: list[list[dict[str, Any]]] = [[] for _ in best.scores]
    lengths = (best.tokens != PAD).sum(2).tolist()
    for row, rank in best.scores.isfinite().nonzero().tolist():
        length = lengths[row][rank]
        history = () if best.history is None else best.history[row, rank].unbind()
        results[row].append(
            {
                "tokens": best.tokens[row, rank, :length],
                "score": best.scores[row, rank],
                "positional_scores": best.log_probs[row, rank, :length],
                "alignment": None,
                "steps": steps,
                "history": [{"tokens": tokens[tokens != PAD]} for tokens in history],
            }
        )
    return results
