"""Each family's network as a fairseq model, with its architectures and their flags."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

from fairseq.models import ARCH_CONFIG_REGISTRY, BaseFairseqModel, register_model, register_model_architecture
from fairseq.models.transformer import TransformerModel
from torch import Tensor

from mocamp.errors import InputError
from mocamp.families.base import Architecture, Family
from mocamp.formats.checkpoint import load_weights
from mocamp.nn.transformer import Transformer
from mocamp.plugin.errors import one_line_errors
from mocamp.settings import declared, flag

if TYPE_CHECKING:
    _Base = Transformer
else:
    _Base = BaseFairseqModel


class FairseqModel(_Base):
    """What fairseq asks of a model. `model_class` joins it to a family's network."""

    family: ClassVar[Family]
    fingerprints: Tensor  # of the task's dictionaries
    loads_teacher = False  # whether the weights that fairseq is about to load are of another family

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        TransformerModel.add_args(parser)
        add_building_flags(parser)
        add_option_flags(parser, cls.family.options_class)

    @classmethod
    @one_line_errors()
    def build_model(cls, args: Any, task: Any) -> None:
        """Refuse a stock task. Our own tasks build the model themselves, and never get here."""
        raise InputError(f"this model is {cls.family.description}; add --task {cls.family.task}")

    def forward(self, loss: Callable[..., Any], *inputs: Any) -> Any:
        """Compute `loss(self, *inputs)` in the one call that data parallelism expects for each backward pass."""
        return loss(self, *inputs)

    def max_positions(self) -> tuple[int, int]:
        return self.limits

    @one_line_errors()
    def load_state_dict(self, state_dict: Mapping[str, Any], *unused: Any, **also_unused: Any) -> Any:
        weights = self.weights_from_teacher(state_dict) if self.loads_teacher else state_dict
        load_weights(self, weights, self.fingerprints, "the checkpoint")

    def set_num_updates(self, num_updates: int) -> None:
        """Do nothing. No module of ours asks, and fairseq would walk through all of them at each step."""

    def prepare_for_inference_(self, cfg: Any) -> None:
        self.eval()


def add_building_flags(parser: Any) -> None:
    """Add the flags with which any of our own architectures is built as in the Mask-Predict paper."""
    parser.add_argument("--apply-bert-init", action="store_true", help="start weights at N(0, 0.02), as the paper")
    parser.add_argument("--cmlm-post-norm", action="store_true", help="normalize after each block, as the paper")
    parser.add_argument("--cmlm-separate-embeddings", action="store_true", help="tie no embeddings by default")


def add_option_flags(parser: Any, options_class: type) -> None:
    """Add a flag for each of a family's options."""
    for one in declared(options_class).values():
        kind: dict[str, Any] = {"action": BooleanOptionalAction} if one.kind is bool else {"type": one.kind}
        parser.add_argument(flag(str(one.fairseq)), help=f"{one.help} (default: {one.default})", **kind)


@cache
def model_class(family: Family) -> type[FairseqModel]:
    """Join a family's network to fairseq's model interface. The state dict stays the network's."""
    return type(f"{family.network_class.__name__}Model", (family.network_class, FairseqModel), {"family": family})


def unwrap(model: Any) -> FairseqModel:
    """Find the model inside any data-parallel wrappers."""
    return next(module for module in model.modules() if isinstance(module, FairseqModel))


def register_architectures(family: Family) -> None:
    """Tell fairseq of a family's own `--arch` names, if it has any."""
    if family.architectures:
        register_model(family.name)(model_class(family))
    for name, architecture in family.architectures.items():
        register_model_architecture(family.name, name)(partial(fill_in_sizes, architecture))
    for name, preset in family.presets.items():
        register_model_architecture("transformer", name)(partial(become_stock_transformer, preset))


def become_stock_transformer(preset: Architecture, args: Namespace) -> None:
    """Fill in a preset's sizes and take the stock name, so that fairseq opens the checkpoints without this plugin."""
    fill_in_sizes(preset, args)
    vars(args).setdefault("share_decoder_input_output_embed", True)
    args.arch = "transformer"
    ARCH_CONFIG_REGISTRY[args.arch](args)


def fill_in_sizes(architecture: Architecture, args: Namespace) -> None:
    """Fill in what the user left out. The decoder is as wide as the encoder."""
    given = vars(args)
    given.setdefault("dropout", architecture.dropout)
    given.setdefault("encoder_layers", architecture.encoder_layers)
    given.setdefault("decoder_layers", architecture.decoder_layers)
    sizes = {
        "embed_dim": architecture.width,
        "ffn_embed_dim": architecture.hidden,
        "attention_heads": architecture.heads,
    }
    for name, size in sizes.items():
        given.setdefault(f"decoder_{name}", given.setdefault(f"encoder_{name}", size))
    for side in ("encoder", "decoder"):
        given.setdefault(f"{side}_normalize_before", not given.get("cmlm_post_norm"))


def tie_embeddings_by_default(args: Namespace, *, joined_dictionary: bool) -> None:
    """Share one table among the inputs and the output where that is possible, unless the user chose otherwise."""
    if not getattr(args, "cmlm_separate_embeddings", False):
        same_width = args.encoder_embed_dim == args.decoder_embed_dim
        vars(args).setdefault("share_all_embeddings", joined_dictionary and same_width)
        vars(args).setdefault("share_decoder_input_output_embed", True)
