"""What a model family supplies. MoCa, validation, the tasks and the API know a model only through this."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from mocamp.decoding import SETTINGS, Decoding
from mocamp.errors import InputError
from mocamp.families.batching import search_in_batches
from mocamp.families.candidates import Candidates, Request
from mocamp.families.corpus import Corpus
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.nn.transformer import Transformer
from mocamp.nn.tuned import for_decoding
from mocamp.settings import declared

BITS = 1 / math.log(2)  # for each nat; fairseq logs likelihoods in bits
# Training defaults for an architecture that is meant for a corpus of WMT's size.
LARGE_DATA = {"lr": [5e-4], "warmup_updates": 4000, "max_tokens": 8192, "max_update": 300_000, "weight_decay": 0.01}
# And for one that is meant for tens of thousands of pairs.
SMALL_DATA = {"lr": [4e-3], "warmup_updates": 800, "max_tokens": 2048, "max_update": 6000, "weight_decay": 0.01}


class Ability(Enum):
    """What only some families can do."""

    TRACE = auto()  # keep the history of its passes
    FOLLOW_REFERENCES = auto()  # decode at a reference's length, or score its words
    SCORE_PAIRS = auto()  # give the search's score for any output, through `score_targets`
    FORCE_START = auto()  # search among the outputs that begin with given tokens, through `continue_from`
    FILL_BLANKS = auto()  # search among the outputs that follow a draft, through `fill_blanks`
    RERANK = auto()  # give the log-probability of each token of any text, through `token_log_probs`
    PREDICT_NEXT = auto()  # name the likeliest token after each prefix of a text, through `next_tokens`
    LEND_WEIGHTS = auto()  # be the starting point of a model of another family
    WRITE_BOS = auto()  # write targets that open with <s>, as BART's do
    SEARCH_IN_INT8 = auto()  # its fast mode changes only the precision, and soon starts on new weights
    CHANGE_DEPTH = auto()  # start from a teacher with more or fewer layers
    EXPORT_ONNX = auto()  # write a folder that decodes without torch, through `export_onnx`
    EXPORT_CTRANSLATE2 = auto()  # be converted for CTranslate2, which runs only the usual decoders


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """One `--arch`: its sizes, and the training defaults that suit them. A flag that the user gives wins."""

    width: int
    hidden: int
    encoder_layers: int
    decoder_layers: int
    heads: int
    dropout: float
    training: Mapping[str, Any]  # by the names of fairseq's flags


@dataclass(frozen=True)
class NoOptions:
    """The options of a family that has none."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Pairs to learn from."""

    source: Tensor  # (B, S) padded
    target: Tensor  # (B, N) each ends in EOS, then padding
    smoothing: float
    noise: Callable[[int], Tensor]  # columns -> uniform noise (B, columns), the same in any batch of an update


class Mean(NamedTuple):
    """A figure for the log, in two parts that add up over batches and workers."""

    total: Tensor | float
    weight: Tensor | float


class Likelihood(NamedTuple):
    loss: Tensor  # in nats, summed over the batch
    size: int  # what the summed gradient is divided by
    logged: Mapping[str, Mean]


class Scored(NamedTuple):
    """What MoCa needs from the model that it trains, with gradients."""

    reference_loss: Tensor  # each reference's loss for a token, summed over the batch
    log_probs: Tensor  # (B, K, terms) each candidate's log-probability, in terms that add up to it
    lengths: Tensor  # (B, K) the length that MoCa divides it by


class OnnxExport(NamedTuple):
    graph: bytes
    settings: Mapping[str, Any]  # of the search, as JSON
    runtime: str  # the name of a module without torch whose `open_search(graph, settings, threads)` runs the graph


class Family(ABC):
    """A kind of network, with its likelihood, search, candidate scores and options."""

    name: ClassVar[str]
    description: ClassVar[str]  # completes "this model is ..."
    network_class: ClassVar[type[Transformer]]
    task: ClassVar[str]  # the `--task` that trains and decodes it: cmlm or seq2seq
    architectures: ClassVar[Mapping[str, Architecture]] = {}
    # More names for `--arch`, which only give sizes to stock fairseq's `transformer`. A checkpoint records that name.
    presets: ClassVar[Mapping[str, Architecture]] = {}

    # A dataclass of settings with fairseq spellings. They are stored with the model, as `network.config.options`.
    options_class: ClassVar[type] = NoOptions
    # The fields of `Decoding` that the search reads, and its defaults where they are not those of `Decoding`.
    decoding_settings: ClassVar[tuple[str, ...]] = ()
    decoding_defaults: ClassVar[Mapping[str, Any]] = {}
    width_setting: ClassVar[str | None] = None  # the one that gives the number of candidates, if any does
    # Settings that validation chooses, each with its step and kept in the network's `Number` of the same name.
    validated_settings: ClassVar[Mapping[str, float]] = {}
    logged: ClassVar[tuple[str, ...]] = ()  # the figures in `Likelihood.logged`
    abilities: ClassVar[frozenset[Ability]] = frozenset()

    # Which of MoCa's `length_exponent` and `position_weights` apply, and the options that MoCa starts from.
    score_settings: ClassVar[tuple[str, ...]] = ("length_exponent",)
    calibration_options: ClassVar[Mapping[str, Any]] = {}

    # Models

    def has_architecture(self, arch: str) -> bool:
        """Say whether `--arch` names a model of this family."""
        return arch in self.architectures

    def stored_task(self) -> tuple[str, str]:
        """Name the task and the criterion that an exported checkpoint asks fairseq for."""
        return self.task, self.task

    def opens_in_stock_fairseq(self) -> bool:
        """Say whether fairseq has its own model for this family's checkpoints, which may then hold nothing more."""
        return not self.architectures

    def check_trainable(self, arch: str) -> None:  # noqa: B027
        """Refuse to train or calibrate a family that can only be decoded."""

    def option_flag(self, name: str) -> str:
        """Give an option's name among fairseq's arguments."""
        return str(declared(self.options_class)[name].fairseq)

    # Training

    def training_defaults(self, arch: str, *, fine_tuning: bool) -> Mapping[str, Any]:
        """Give defaults for fairseq's training flags."""
        return self.architectures[arch].training

    def learn_from(self, network: Any, corpus: Corpus) -> None:  # noqa: B027
        """Store in the network what its search needs to know about the training data. It runs at every start."""

    @abstractmethod
    def likelihood(self, network: Any, batch: Batch) -> Likelihood:
        """Compute the training loss."""

    @abstractmethod
    def score_candidates(self, network: Any, batch: Batch, candidates: Candidates) -> Scored:
        """Score the references and K candidates for MoCa. K may be 0, and an unused place holds only padding."""

    # Decoding

    @abstractmethod
    def search(self, networks: Sequence[Any], source: Tensor, decoding: Decoding, request: Request) -> Candidates:
        """Decode padded sources (B, S) with an ensemble. The candidates are best first."""

    def score_targets(self, networks: Sequence[Any], source: Tensor, target: Tensor, decoding: Decoding) -> Candidates:
        """Make each target (B, N) the one candidate of its source (B, S), if the family can `SCORE_PAIRS`."""
        raise NotImplementedError

    def continue_from(
        self, networks: Sequence[Any], source: Tensor, start: Row, decoding: Decoding, request: Request
    ) -> Candidates:
        """Decode one source (1, S) into outputs that begin with `start`, if the family can `FORCE_START`."""
        raise NotImplementedError

    def fill_blanks(
        self, networks: Sequence[Any], source: Tensor, parts: Sequence[Row], decoding: Decoding, request: Request
    ) -> Candidates:
        """Decode one source (1, S) with new tokens between each two `parts`, if the family can `FILL_BLANKS`."""
        raise NotImplementedError

    def token_log_probs(self, network: Any, source: Tensor, targets: Tensor) -> Tensor:
        """Score each token of some targets, if the family can `RERANK`. (B, S), (B, K, N) -> (B, K, N)."""
        raise NotImplementedError

    def next_tokens(self, network: Any, source: Tensor, target: Tensor) -> Tensor:
        """Guess each target token from those before it, if the family can `PREDICT_NEXT`. (B, S), (B, N) -> (B, N)."""
        raise NotImplementedError

    def export_onnx(self, network: Any, decoding: Decoding) -> OnnxExport:
        """Compile a network on a CPU, if the family can `EXPORT_ONNX`."""
        raise NotImplementedError

    def for_decoding(self, network: Any, *, fast: bool, long_lived: bool) -> Any:
        """Make the copy of a network that `search` is given. See `nn.tuned.for_decoding`."""
        return for_decoding(network, low_precision=fast, long_lived=long_lived)

    def search_rows(
        self, networks: Sequence[Any], rows: Sequence[Row], decoding: Decoding, request: Request
    ) -> list[list[Hypothesis]]:
        """Decode any number of sources, in batches of similar length."""
        return search_in_batches(
            lambda source, part: self.search(networks, source, decoding, part),
            rows,
            request,
            width=self.width(decoding),
            network=networks[0],
        )

    def width(self, decoding: Decoding) -> int | None:
        """Count the candidates that the search finds, or give None if it finds as many as it is asked for."""
        return getattr(decoding, self.width_setting) if self.width_setting else None

    def default_decoding(self, stored: Mapping[str, Any]) -> Decoding:
        """Apply a folder's stored settings. A data folder may have those of another family, which are left out."""
        own = {name: value for name, value in stored.items() if name in self.decoding_settings}
        return Decoding().updated({**self.decoding_defaults, **own})

    def apply_changes(
        self, decoding: Decoding, changes: Mapping[str, Any], spell: Callable[[str], str] = str
    ) -> Decoding:
        """Apply a user's settings, and refuse one that this family's search would ignore."""
        for name, value in changes.items():
            asks_for_something = value is not None and value is not False
            if asks_for_something and name in SETTINGS and name not in self.decoding_settings:
                own = ", ".join(spell(one) for one in self.decoding_settings if SETTINGS[one].has_flag)
                raise InputError(
                    f"{spell(name)} has no effect on this model, which is {self.description}; it takes {own or 'none'}"
                )
        return decoding.updated(changes, spell)
