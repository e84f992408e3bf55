"""Write an imported model, perhaps trained since, as a folder that Transformers 4 and 5 load."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mocamp.errors import InputError, import_extra
from mocamp.families.base import Ability
from mocamp.families.registry import family_of
from mocamp.formats.atomic import new_folder
from mocamp.formats.checkpoint import section
from mocamp.formats.folder import Folder
from mocamp.formats.imported import Imported, language_code
from mocamp.formats.imported_tokenizer import BACKEND_FILE, TOKENIZER_FILES, read_archive
from mocamp.formats.tokenizers import HuggingFace
from mocamp.formats.trained import open_trained
from mocamp.nn.transformer import Transformer
from mocamp.pretrained.architectures import ACTIVATIONS, ARCHITECTURES
from mocamp.pretrained.generation import unhonoured_on_export, write_generation
from mocamp.pretrained.weights import OriginalIds, exported_weights
from mocamp.symbols import BOS, EOS, PAD, UNK

logger = logging.getLogger(__name__)

CONFIG, GENERATION, WEIGHTS = "config.json", "generation_config.json", "model.safetensors"
TOKENIZER_CONFIG = "tokenizer_config.json"
EXPORT_MARK = {"exported_by": "mocamp"}  # in config.json, it tells our exports from a user's own models
# A folder of format 1 keeps only BART's tokenizer.json, and these say the rest.
FIRST_BART = Imported(model_type="bart", special_ids=[BOS, PAD, EOS, UNK])
FIRST_BART_TOKENS = {
    "bos_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "cls_token": "<s>",
    "sep_token": "</s>",
    "mask_token": "<mask>",
}


def export_model(checkpoint: Path, data: Path | None, out: Path, *, overwrite: bool = False) -> None:
    """Write a checkpoint or a model folder to `out`, in the architecture that it was imported from."""
    with new_folder(out, _exported_files(out), overwrite=overwrite, inputs=[checkpoint, data]) as scratch:
        state, network, folder = open_trained(checkpoint, data)
        arguments = section(state, "model")
        imported = origin_of(arguments, network, folder)
        if imported is None:
            raise InputError(
                "--format hf needs a Hugging Face model from mocamp import, or one fine-tuned from it, "
                f"and {checkpoint} is neither"
            )
        write_transformers(scratch, arguments, network, folder, imported)
    if named := unhonoured_on_export(folder.default_decoding()):
        logger.warning(f"Transformers cannot follow {', '.join(named)}, so its output may differ from mocamp's")
    opening = imported.opening_text
    logger.info(f"wrote {out}" + (f": open each source with {opening!r} in Transformers" if opening else ""))


def origin_of(arguments: Mapping[str, Any], network: Transformer, folder: Folder) -> Imported | None:
    """Describe the Hugging Face model that this one is, or was trained from. Any other model gives None."""
    imported = FIRST_BART if folder.tokenizer == HuggingFace.kind else folder.imported
    return imported if imported and _is_still_original(imported, arguments, network) else None


def write_transformers(
    path: Path, arguments: Mapping[str, Any], network: Transformer, folder: Folder, imported: Imported
) -> None:
    """Fill a folder with the weights, the settings and the tokenizer, as Transformers saves them."""
    safetensors = import_extra("safetensors.torch", "hf")
    ids, decoding = imported.original_ids(len(folder.target.symbols)), folder.default_decoding()
    tokens = _token_ids(ids, network.config.start_token)
    _write_json(path / CONFIG, {**_config(imported, arguments, network), **tokens})
    _write_json(path / GENERATION, {**write_generation(decoding, ids, network.limits[1]), **tokens})
    weights = exported_weights(network, ARCHITECTURES[imported.model_type], ids)
    safetensors.save_file(weights, path / WEIGHTS, metadata={"format": "pt"})
    shutil.copymode(path / CONFIG, path / WEIGHTS)  # it is saved for its owner alone
    _write_tokenizer(path, folder, imported, network.limits[0])


def _is_still_original(imported: Imported, arguments: Mapping[str, Any], network: Transformer) -> bool:
    """Say whether the network has the architecture of the model that its tokenizer came with."""
    architecture = ARCHITECTURES.get(imported.model_type)
    if architecture is None or Ability.PREDICT_NEXT not in family_of(network).abilities:
        return False
    has_layout = all((arguments.get(name) or False) == value for name, value in architecture.fixed.items())
    has_one_limit = network.config.encoder.positions != "learned" or network.limits[0] == network.limits[1]
    return has_layout and has_one_limit and network.config.encoder.activation in ACTIVATIONS


def _token_ids(ids: OriginalIds, start: int) -> dict[str, Any]:
    """Name the special ids as the original did. One that starts from its padding has no <s>."""
    opening = {"pad_token_id": ids[BOS]} if start == BOS else {"bos_token_id": ids[BOS], "pad_token_id": ids[PAD]}
    return {**opening, "eos_token_id": ids[EOS], "decoder_start_token_id": ids[start]}


def _config(imported: Imported, arguments: Mapping[str, Any], network: Transformer) -> dict[str, Any]:
    architecture = ARCHITECTURES[imported.model_type]
    given = {
        **arguments,
        "max_source_positions": max(network.limits),
        "activation_fn": network.config.encoder.activation,
    }
    return {
        "model_type": imported.model_type,
        "architectures": [architecture.model_class],
        "vocab_size": network.config.decoder.vocabulary - imported.special_ids.count(None),
        **{theirs: given.get(ours) or 0.0 for ours, theirs in reversed(list(architecture.sizes.items()))},
        **architecture.write_settings(given),
        **architecture.exported,
        "forced_eos_token_id": None,  # several architectures force one by default, whatever the generation config says
        **({"prefix": imported.prefix} if imported.prefix else {}),
        **EXPORT_MARK,
    }


def _write_tokenizer(out: Path, folder: Folder, imported: Imported, limit: int) -> None:
    """Write the tokenizer's own files, with its settings spelled as both versions of Transformers read them."""
    assert folder.source.path is not None
    if imported is FIRST_BART:
        files = {BACKEND_FILE: folder.source.path.read_bytes()}
        present = {role: token for role, token in FIRST_BART_TOKENS.items() if token.encode() in files[BACKEND_FILE]}
        settings: dict[str, Any] = {"tokenizer_class": "TokenizersBackend", **present}
    else:
        files = read_archive(folder.source.path)
        settings = json.loads(files[TOKENIZER_CONFIG])
    for name, contents in files.items():
        (out / name).write_bytes(contents)

    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    if imported.source_token:
        settings.update(src_lang=language_code(imported.source_token), tgt_lang=language_code(imported.target_token))
    elif imported.target_token:
        settings["target_code"] = language_code(imported.target_token)  # only a later import reads it
    settings.update(
        model_max_length=limit,
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=imported.tidies_spaces,
    )
    _write_json(out / TOKENIZER_CONFIG, settings)


def _write_json(path: Path, settings: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def _exported_files(path: Path) -> Sequence[str]:
    """Name the files of an earlier export. Any other path has none."""
    try:
        config = json.loads((path / CONFIG).read_bytes())
    except (OSError, ValueError):
        return ()
    is_ours = isinstance(config, dict) and EXPORT_MARK.items() <= config.items()
    return (CONFIG, GENERATION, WEIGHTS, *TOKENIZER_FILES) if is_ours else ()
