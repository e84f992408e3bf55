"""fairseq's generation flags and hypotheses, translated to and from ours."""

from collections.abc import Mapping
from dataclasses import fields, make_dataclass, replace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig
from fairseq.tasks.translation import TranslationConfig

from mocamp.decoding import FAIRSEQ_NAMES, SETTINGS, UNSET, Decoding, fairseq_flag, with_plain_names
from mocamp.errors import InputError
from mocamp.families.base import Ability, Family
from mocamp.families.candidates import Candidates, Request
from mocamp.families.ensemble import Ensemble
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.flags import Harmless, option, refuse
from mocamp.symbols import EOS, PAD

NEVER_HONOURED: Harmless = {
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
    "lm_weight": (0,),
    "retain_dropout": (False,),
    "retain_dropout_modules": (None,),
    "beam_mt": (0,),
    "lenpen_mt": (1,),
    "max_len_a_mt": (0,),
    "max_len_b_mt": (200,),
    "decoding_format": (None,),
    "eos_token": (None,),
    "iter_decode_eos_penalty": (0,),
}
NEEDS_ABILITY = {
    "score_reference": Ability.FOLLOW_REFERENCES,
    "cmlm_gold_length": Ability.FOLLOW_REFERENCES,
    "retain_iter_history": Ability.TRACE,
    "print_step": Ability.TRACE,
}
STOCK_DEFAULTS = {one.name: one.default for one in fields(GenerationConfig)}
# The decoding settings that fairseq has no flag for, by the names of the flags that we add.
OWN_DECODING_FLAGS = {theirs: SETTINGS[ours] for ours, theirs in FAIRSEQ_NAMES.items() if theirs not in STOCK_DEFAULTS}
ALIASES = {"cmlm_fast": "--fast"}  # it serves every family

# The translation task's flags, together with ours.
DecodingConfig: Any = make_dataclass(
    "DecodingConfig",
    [
        (
            name,
            one.kind | None if one.default is None else one.kind,
            option(one.default, one.help, ALIASES.get(name)),
        )
        for name, one in OWN_DECODING_FLAGS.items()
    ],
    bases=(TranslationConfig,),
)


def generation_defaults(decoding: Decoding) -> dict[str, Any]:
    """Spell decoding settings as defaults for fairseq's flags."""
    chosen = {theirs: getattr(decoding, ours) for ours, theirs in FAIRSEQ_NAMES.items()}
    return {name: UNSET if value is None and name in STOCK_DEFAULTS else value for name, value in chosen.items()}


def read_options(family: Family, defaults: Decoding, options: Mapping[str, Any]) -> Decoding:
    """Apply generation options in either spelling, and refuse those that would have no effect on this family."""
    refuse(options, NEVER_HONOURED, "is not supported by mocamp's searches")
    lacking = {name: (False, None) for name, ability in NEEDS_ABILITY.items() if ability not in family.abilities}
    refuse(options, lacking, f"cannot be used with this model, which is {family.description}")

    given = {name: value for name, value in with_plain_names(options).items() if name in SETTINGS}
    own = {name: value for name, value in given.items() if name in family.decoding_settings}
    decoding = defaults.updated(own, fairseq_flag)
    # Stock commands set the flags of every search, so a value that asks for nothing is no mistake.
    for name in given.keys() - own.keys():
        harmless = [SETTINGS[name].default, STOCK_DEFAULTS.get(FAIRSEQ_NAMES.get(name, name))]
        if name in ("beam", "groups"):
            harmless += [1, family.width(decoding) or options.get("nbest")]
        if given[name] not in harmless:
            family.apply_changes(decoding, {name: given[name]}, fairseq_flag)
    return decoding


def read_validation_options(family: Family, defaults: Decoding, options: Mapping[str, Any]) -> Decoding:
    """Apply the settings of `--eval-bleu-args`, which have their plain names by now."""
    known = [name for name in SETTINGS if name not in ("force_bos", "first_token")]
    unknown = sorted(options.keys() - {*known, *NEVER_HONOURED, "iter_decode_force_max_iter"})
    if unknown:
        own = ", ".join(name for name in known if name in family.decoding_settings)
        raise InputError(f"--eval-bleu-args cannot set {unknown[0]}; choose from {own}")
    return read_options(family, defaults, options)


class Generator:
    """An ensemble in the place of fairseq's `SequenceGenerator`."""

    eos = EOS

    def __init__(self, models: list[Any], defaults: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """`defaults` are the folder's stored decoding settings, and `options` the command's flags."""
        networks, reranker = [model.eval() for model in models], None
        if options.get("iter_decode_with_external_reranker"):
            if len(networks) < 2:
                raise InputError("--iter-decode-with-external-reranker needs --path MODEL:AUTOREGRESSIVE_MODEL")
            reranker = networks.pop()
        self.ensemble = Ensemble(networks, reranker=reranker, long_lived=True)
        family = self.ensemble.family
        self.decoding = read_options(family, family.default_decoding(defaults), options)
        self.request = Request(
            nbest=options.get("nbest", 1),
            keep_history=bool(options.get("retain_iter_history")),
            force_words=bool(options.get("score_reference")),
        )
        self.follows_references = self.request.force_words or bool(options.get("cmlm_gold_length"))
        if self.follows_references and self.request.nbest != 1:
            raise InputError(f"--nbest must be 1 at the reference's length, not {self.request.nbest}")
        self.ensemble.check(self.decoding, self.request, "--nbest")

    @one_line_errors()
    def generate(self, models: list[Any], sample: dict[str, Any], **unused: Any) -> list[list[dict[str, Any]]]:
        request = self.request
        if self.follows_references:
            if sample.get("target") is None:
                raise InputError("--cmlm-gold-length and --score-reference need references, and this input has none")
            request = replace(request, reference=sample["target"])
        candidates = self.ensemble.search(sample["net_input"]["src_tokens"], self.decoding, request)
        return fairseq_hypotheses(candidates, request.nbest, self.decoding.passes)


def fairseq_hypotheses(candidates: Candidates, count: int, steps: int) -> list[list[dict[str, Any]]]:
    """List the `count` best of each source, as fairseq's commands expect them."""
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
