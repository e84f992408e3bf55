"""The `cmlm_*` architectures, each with the training defaults that suit its size."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any

from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import TransformerModel

from mocamp.errors import InputError
from mocamp.families.cmlm.network import Cmlm
from mocamp.plugin.compat import one_line_errors
from mocamp.plugin.flags import schedule
from mocamp.plugin.model import FairseqFace

# width, feed-forward width, layers, heads, dropout
SIZES = {
    "cmlm_tiny": (128, 256, 4, 4, 0.1),
    "cmlm_small": (512, 512, 6, 8, 0.3),
    "cmlm_base": (512, 2048, 6, 8, 0.3),
    "cmlm_big": (1024, 4096, 6, 16, 0.3),
}


@register_model("cmlm")
class CmlmModel(Cmlm, FairseqFace):
    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        TransformerModel.add_args(parser)
        parser.add_argument("--apply-bert-init", action="store_true", help="start weights at N(0, 0.02), as the paper")
        parser.add_argument("--cmlm-post-norm", action="store_true", help="normalize after each block, as the paper")
        parser.add_argument("--cmlm-length-score", type=float, help="the length's weight in ranking the length beam")
        parser.add_argument("--cmlm-separate-embeddings", action="store_true", help="tie no embeddings by default")

    def load_state_dict(self, state_dict: Mapping[str, Any], *unused: Any, **also_unused: Any) -> Any:
        """An autoregressive teacher has every weight but those of [MASK] and [LENGTH], which stay as drawn."""
        fresh = {key: value for key, value in self.state_dict().items() if key.startswith(("mask_", "length_"))}
        super().load_state_dict({**fresh, **state_dict} if fresh.keys().isdisjoint(state_dict) else state_dict)

    @classmethod
    @one_line_errors()
    def build_model(cls, args: Any, task: Any) -> None:
        """Our own task builds the model itself, so only another task gets here."""
        raise InputError("this model is a CMLM; add --task cmlm")


def architecture(name: str, args: Namespace) -> None:
    """Fill in what the user left out. The decoder is as wide as the encoder."""
    width, hidden, layers, heads, dropout = SIZES[name]
    given = vars(args)
    given.setdefault("dropout", dropout)
    for key, value in (("embed_dim", width), ("ffn_embed_dim", hidden), ("attention_heads", heads)):
        given.setdefault(f"decoder_{key}", given.setdefault(f"encoder_{key}", value))
    for side in ("encoder", "decoder"):
        given.setdefault(f"{side}_layers", layers)
        given.setdefault(f"{side}_normalize_before", not given.get("cmlm_post_norm"))


def training_defaults(args: Namespace) -> dict[str, Any]:
    if args.arch == "cmlm_tiny":
        return {**schedule(args, lr=4e-3, warmup=800, max_tokens=2048, max_update=6000), "weight_decay": 0.01}
    return {**schedule(args, lr=5e-4, warmup=4000, max_tokens=8192, max_update=300_000), "weight_decay": 0.01}


for _name in SIZES:
    register_model_architecture("cmlm", _name)(partial(architecture, _name))
