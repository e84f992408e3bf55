"""Write a model folder from a model on the Hugging Face hub, or in a local folder."""

import logging
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mocamp.errors import InputError, first_line, import_extra
from mocamp.families.registry import family_of
from mocamp.formats.agreement import Languages
from mocamp.formats.architecture import network_config
from mocamp.formats.atomic import new_folder
from mocamp.formats.checkpoint import load_weights
from mocamp.formats.dictionary import write_dictionary
from mocamp.formats.folder import UNNAMED_LANGUAGES, Folder, check_language_flags
from mocamp.formats.imported import TARGET_LANGUAGE, Imported, language_code
from mocamp.formats.imported_tokenizer import ImportedTokenizer, write_archive
from mocamp.formats.languages import are_two_languages
from mocamp.formats.ownership import model_files
from mocamp.formats.trained import write_model
from mocamp.nn.transformer import Transformer
from mocamp.pretrained import vocabulary
from mocamp.pretrained.architectures import ACTIVATIONS, ARCHITECTURES
from mocamp.pretrained.comparison import logit_gap
from mocamp.pretrained.generation import banned_ids, read_generation, unhonoured_on_import
from mocamp.pretrained.weights import HIDDEN, THEIR_OUTPUT_TABLE, imported_bias, imported_weights
from mocamp.settings import flag
from mocamp.symbols import BOS, EOS, UNK

logger = logging.getLogger(__name__)

LARGEST_GAP = 0.05  # between our logits and Transformers'; rounding stays far below it
_TRANSLATION_TASK = re.compile(r"translation_([a-z]+)_to_([a-z]+)")


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user chose for an imported model. The rest is as the model was saved."""

    task: str | None = None  # one of the model's `task_specific_params`
    prefix: str | None = None
    languages: Languages = (None, None)
    decoding: Mapping[str, Any] = field(default_factory=dict)


class Original(NamedTuple):
    """A model as Transformers loads it."""

    name: str
    model: Any
    tokenizer: Any
    generation: dict[str, Any]  # the settings that are not Transformers' defaults
    prefix: str

    @property
    def start(self) -> int | None:
        """The original id of the decoder's first input."""
        return self.generation.get("decoder_start_token_id", self.generation.get("bos_token_id"))


def import_model(name: str, out: Path, choices: Choices | None = None, *, overwrite: bool = False) -> None:
    """Write the model folder `out`."""
    choices = choices or Choices()
    check_language_flags(choices.languages)
    with new_folder(out, model_files(out), overwrite=overwrite, inputs=[Path(name)]) as scratch:
        original = load_original(name, choices.task)
        folder = _write_tokenizer(original, choices, scratch)
        arguments, network = _convert_network(original, folder)
        folder = _with_decoding(folder, original, network, choices.decoding)
        write_model(scratch, arguments, network, folder)
    logger.info(f"wrote {out}: fine-tune it with --finetune-from-model {out}")


def load_original(name: str, task: str | None = None) -> Original:
    """Load a model with Transformers, with the prefix and the generation settings of one of its tasks."""
    transformers = import_extra("transformers", "hf")
    try:
        saved = transformers.PretrainedConfig.get_config_dict(name)[0]
        if (kind := saved.get("model_type")) not in ARCHITECTURES:
            raise InputError(f"{name} is a {kind or 'nameless'} model; mocamp imports {', '.join(ARCHITECTURES)}")
        tasks = saved.get("task_specific_params") or {}
        if task is not None and task not in tasks:
            raise InputError(f"{name} has no task {task}; it has {', '.join(tasks) or 'none, so use --prefix'}")
        model_class = getattr(transformers, ARCHITECTURES[kind].model_class)
        model, report = model_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except InputError:
        raise
    except Exception as error:  # the hub, JSON and safetensors each have their own
        raise InputError(f"cannot load {name} ({first_line(error)}); check the name or folder") from None
    fixed = ("final_logits_bias", "embed_positions.weight") if kind in ("marian", "pegasus") else "final_logits_bias"
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith(fixed)):
        raise InputError(f"{name} lacks some of its weights, such as {missing[0]}; give a whole encoder-decoder")

    given = {"prefix": saved.get("prefix"), **model.generation_config.to_diff_dict(), **tasks.get(task, {})}
    prefix = given.pop("prefix") or ""
    generation = {key: value for key, value in given.items() if value is not None}
    # bart-large-cnn names a space as its prefix, which `generate` never sees.
    return Original(name, model.eval(), tokenizer, generation, prefix if prefix.strip() else "")


def _write_tokenizer(original: Original, choices: Choices, scratch: Path) -> Folder:
    """Write the tokenizer and the dictionaries, and describe the folder that holds them."""
    config, tokenizer = original.model.config, original.tokenizer
    tokens = vocabulary.original_tokens(tokenizer)
    imported = Imported(
        model_type=config.model_type,
        special_ids=vocabulary.special_ids(config, tokens, original.start),
        prefix=original.prefix if choices.prefix is None else choices.prefix,
        tidies_spaces=vocabulary.tidies_spaces(tokenizer),
    )
    ids = imported.original_ids(config.vocab_size + imported.special_ids.count(None))
    symbols = vocabulary.our_symbols(tokens, ids)
    by_original_id = dict(zip(ids, symbols, strict=True))
    imported = vocabulary.with_frames(imported, tokenizer, by_original_id, original.generation)
    if ARCHITECTURES[config.model_type].multilingual:
        start_symbol = by_original_id.get(original.start)
        imported = vocabulary.with_languages(imported, tokenizer, symbols, start_symbol, choices.languages)

    source, target = _name_languages(imported, tokenizer, choices)
    folder = Folder(
        path=scratch,
        source_lang=source,
        target_lang=target,
        tokenizer=ImportedTokenizer.kind,
        imported=imported,
        split_sentences=False if are_two_languages(source, target) else None,  # Transformers reads a text whole
    )
    with tempfile.TemporaryDirectory() as saved:
        tokenizer.save_pretrained(saved)
        write_archive(scratch / ImportedTokenizer.file, Path(saved))
    for language in folder.languages:
        write_dictionary(folder.dictionary(language), symbols)
    return folder


def _name_languages(imported: Imported, tokenizer: Any, choices: Choices) -> tuple[str, str]:
    """Name the two sides by the flags, the language tokens, the task or Marian's own record, in that order."""
    task = _TRANSLATION_TASK.fullmatch(choices.task or "")
    recorded = task.groups() if task else [getattr(tokenizer, f"{side}_lang", None) for side in ("source", "target")]
    if not are_two_languages(*(code or "" for code in recorded)):
        recorded = UNNAMED_LANGUAGES
    tokens = (imported.source_token, imported.target_token)
    source, target = (
        asked or language_code(token) or other
        for asked, token, other in zip(choices.languages, tokens, recorded, strict=True)
    )
    return UNNAMED_LANGUAGES if source == target else (str(source), str(target))


def _convert_network(original: Original, folder: Folder) -> tuple[dict[str, Any], Transformer]:
    """Build the model from our blocks, and check that it computes what the original does."""
    imported, size = folder.imported, len(folder.target.symbols)
    assert imported is not None
    architecture, ids = ARCHITECTURES[imported.model_type], imported.original_ids(size)
    theirs = original.model.state_dict()
    bias = imported_bias(theirs, architecture, ids)
    if _hides_start(original, imported):
        bias[BOS] = HIDDEN

    arguments = _arguments(original)
    if bias.any():
        arguments["decoder_output_bias"] = True
    if (start := _start_token(original, folder, ids)) != EOS:
        arguments["decoder_start_token"] = start
    is_tied = torch.equal(theirs[THEIR_OUTPUT_TABLE], theirs.get(architecture.shared_table, torch.empty(0)))
    if not is_tied and not arguments.get("separate_output_layer"):
        raise InputError(f"{original.name} has separate tables of words, and only one shared table can be imported")
    network = Transformer(network_config(arguments, size, size)).eval()
    load_weights(network, imported_weights(theirs, architecture, ids, network, bias), torch.zeros(2), original.name)

    words = list(range(UNK + 1, min(size, UNK + 9)))
    if not (gap := logit_gap(network, original.model, ids, [*words, EOS], [*words[::-1], EOS])) < LARGEST_GAP:
        raise InputError(
            f"{original.name} is no ordinary {imported.model_type} model, so it cannot be imported: "
            f"our logits differ from Transformers' by {gap:.2g}"
        )
    return arguments, network


def _arguments(original: Original) -> dict[str, Any]:
    """Describe the model in a checkpoint's arguments."""
    config = original.model.config
    architecture = ARCHITECTURES[config.model_type]
    bart_size = "bart_large" if config.d_model > 768 else "bart_base"
    arguments = {
        "arch": bart_size if config.model_type == "bart" else "transformer",
        **architecture.fixed,
        **{ours: getattr(config, theirs) for ours, theirs in architecture.sizes.items()},
        **architecture.read_settings(config),
    }
    activations = {theirs: ours for ours, names in ACTIVATIONS.items() for theirs in names}
    if (activation := arguments["activation_fn"]) not in activations:
        raise InputError(f"{original.name} uses the activation {activation}; mocamp has {', '.join(activations)}")
    return {**arguments, "activation_fn": activations[activation]}


def _start_token(original: Original, folder: Folder, ids: list[int | None]) -> int:
    """Find the decoder's first input among our ids. It is the target's language token if no frame holds that."""
    imported = folder.imported
    if imported and imported.target_token and not imported.has_place_for(TARGET_LANGUAGE):
        return folder.target.symbols.index(imported.target_token)
    if original.start is None or original.start not in ids:
        raise InputError(f"{original.name} has no start token; set decoder_start_token_id in its generation config")
    return ids.index(original.start)


def _hides_start(original: Original, imported: Imported) -> bool:
    """Say whether the settings ban the start token, as Marian's do, and the output bias can do that for good."""
    has_bias = ARCHITECTURES[imported.model_type].bias is not None
    is_banned = [original.start] in banned_ids(original.generation)
    return has_bias and is_banned and original.start == imported.special_ids[BOS]


def _with_decoding(folder: Folder, original: Original, network: Transformer, changes: Mapping[str, Any]) -> Folder:
    """Store the model's generation settings with the user's changes, and name those that cannot be followed."""
    assert folder.imported is not None
    decoding = {**read_generation(original.generation), **changes}
    family = family_of(network)
    family.apply_changes(family.default_decoding({}), decoding, flag)
    hides_start = _hides_start(original, folder.imported)
    named = unhonoured_on_import(original.generation, folder.imported.special_ids, hides_start=hides_start)
    if named:
        logger.warning(f"mocamp cannot follow {', '.join(named)}, so its output may differ from Transformers'")
    if "max_len_b" not in decoding:
        logger.warning("the model names no length limit; Transformers would stop at 20 tokens, but mocamp goes on")
    return replace(folder, decoding=decoding).with_forced_opening()
