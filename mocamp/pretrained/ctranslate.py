"""Write an autoregressive model as a folder for CTranslate2, through that project's own converters."""

import json
import logging
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mocamp.decoding import Decoding
from mocamp.errors import InputError, import_extra
from mocamp.families.base import Ability
from mocamp.families.candidates import DEFAULT_MAX_LEN
from mocamp.families.registry import family_of
from mocamp.formats.checkpoint import portable, reading_plain_types, write_checkpoint
from mocamp.formats.folder import TOKENIZERS, WEIGHTS_FILE, Folder
from mocamp.formats.imported import Imported
from mocamp.formats.imported_tokenizer import TOKENIZER_FILES
from mocamp.nn.transformer import Transformer
from mocamp.pretrained.exporting import origin_of, write_transformers
from mocamp.symbols import BOS, PAD

logger = logging.getLogger(__name__)

USAGE_FILE = "decoding.json"  # ours; the other files are the converter's and the tokenizer's
CONFIG_FILE = "config.json"
SHARED_VOCABULARY, TARGET_VOCABULARY = "shared_vocabulary.json", "target_vocabulary.json"


def write_ctranslate2(path: Path, arguments: Mapping[str, Any], network: Transformer, folder: Folder) -> None:
    """Fill a folder with the converted model in fp32, its tokenizer, and the options that decode as we do."""
    family = family_of(network)
    if Ability.EXPORT_CTRANSLATE2 not in family.abilities:
        instead = "; use --format onnx" if Ability.EXPORT_ONNX in family.abilities else ""
        raise InputError(
            f"--format ctranslate2 is for autoregressive models, and this is {family.description}{instead}"
        )
    origin = origin_of(arguments, network, folder)
    if origin is None and folder.imported:
        raise InputError(
            "--format ctranslate2 takes a Hugging Face tokenizer only with the model that it came with; "
            "fine-tune that model, or run mocamp prepare without --tokenizer-from"
        )

    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        if origin is None:
            symbols = _convert_from_fairseq(Path(scratch), path, arguments, network, folder)
        else:
            symbols = _convert_from_transformers(Path(scratch), path, arguments, network, folder, origin)

    decoding = family.default_decoding(folder.decoding)
    usage = {
        "options": translation_options(decoding, network.limits, symbols[PAD]),
        "source_prefix": origin.opening_text if origin else "",
        "target_prefix": [] if decoding.opening is None else [symbols[decoding.opening]],
        "files": sorted(file.name for file in path.iterdir()),
    }
    (path / USAGE_FILE).write_text(json.dumps(usage, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    _explain(usage, decoding)


def ctranslate2_files(path: Path) -> set[str]:
    """Name the files of an earlier export. Any other path has none."""
    try:
        return {USAGE_FILE, *json.loads((path / USAGE_FILE).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def translation_options(decoding: Decoding, limits: tuple[int, int], padding: str | None) -> dict[str, Any]:
    """Spell decoding settings as the keywords of `Translator.translate_batch`."""
    fixed = DEFAULT_MAX_LEN if decoding.max_len_b is None else decoding.max_len_b
    return {
        "beam_size": decoding.beam,
        "length_penalty": decoding.length_penalty,
        "no_repeat_ngram_size": decoding.no_repeat_ngram,
        "min_decoding_length": decoding.min_len,
        "max_decoding_length": min(fixed + int(decoding.max_len_a * limits[0]), limits[1] - 1),
        "max_input_length": limits[0],
        "suppress_sequences": [] if padding is None else [[padding]],  # our search never writes it
    }


def _explain(usage: Mapping[str, Any], decoding: Decoding) -> None:
    """Tell the user how to decode as mocamp does, and name the settings that CTranslate2 cannot follow."""
    keywords = ", ".join(f"{name}={value!r}" for name, value in usage["options"].items())
    logger.info(f"give translate_batch these options, which {USAGE_FILE} also holds: {keywords}")
    if usage["source_prefix"]:
        logger.info(f"open each source with {usage['source_prefix']!r}")
    if usage["target_prefix"]:
        logger.info(f"give each source the target_prefix {usage['target_prefix']}")
    departures = {
        "groups": decoding.groups > 1,
        "sampling": decoding.sampling,
        "early_stopping": not decoding.early_stopping and decoding.beam > 1,
        "max_len_a": decoding.max_len_a,
    }
    if named := [f"{name}={getattr(decoding, name)}" for name, departs in departures.items() if departs]:
        logger.warning(f"CTranslate2 cannot follow {', '.join(named)}, so its output may differ from mocamp's")


def _convert_from_fairseq(
    scratch: Path, out: Path, arguments: Mapping[str, Any], network: Transformer, folder: Folder
) -> list[str | None]:
    """Convert a stock Transformer or BART, and give CTranslate2's name for each of our target ids."""
    converters = import_extra("ctranslate2.converters", "ctranslate2")
    state = portable(arguments, network, folder)
    for side, stack in (("encoder", network.config.encoder), ("decoder", network.config.decoder)):
        setattr(state["args"], f"{side}_normalize_before", stack.pre_norm)  # the converter has no default for it
    write_checkpoint(state, scratch / WEIGHTS_FILE)
    folder.save(scratch)
    with reading_plain_types():
        _run(converters.FairseqConverter(str(scratch / WEIGHTS_FILE), str(scratch)), out)

    _change_config(out, add_source_bos=BOS in folder.source.prefix)
    if tokenizer_file := TOKENIZERS[folder.tokenizer].file:
        shutil.copyfile(scratch / tokenizer_file, out / tokenizer_file)
    return list(_target_vocabulary(out))


def _convert_from_transformers(
    scratch: Path, out: Path, arguments: Mapping[str, Any], network: Transformer, folder: Folder, origin: Imported
) -> list[str | None]:
    """Convert an imported model by way of its export, and give CTranslate2's name for each of our target ids."""
    converters = import_extra("ctranslate2.converters", "ctranslate2")
    transformers = import_extra("transformers", "hf")
    write_transformers(scratch, arguments, network, folder, origin)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(scratch)
    # The converter reads these two from a BART's configuration, which Transformers no longer gives them.
    model.config.normalize_before = network.config.encoder.pre_norm
    model.config.normalize_embedding = network.config.encoder.normalize_embedding
    starts_from_zero = origin.model_type == "marian"
    if starts_from_zero:
        _move_start_into_first_position(model)

    tokenizer_files = [name for name in TOKENIZER_FILES if (scratch / name).exists()]
    converter = converters.TransformersConverter(str(scratch), copy_files=tokenizer_files)
    converter.load_model = lambda *unused, **also_unused: model
    _run(converter, out)

    theirs = dict(enumerate(_target_vocabulary(out)))
    original_ids = origin.original_ids(len(folder.target.symbols))
    symbols = [None if index is None else theirs.get(index) for index in original_ids]
    if not starts_from_zero:
        # The converter leaves an mBART's start to each caller, and may name no <s>, without which nothing loads.
        start = symbols[network.config.start_token]
        _change_config(out, decoder_start_token=start, bos_token=symbols[BOS] or start)
    return symbols


@torch.no_grad()
def _move_start_into_first_position(model: Any) -> None:
    """Add the start token's vector to the first position's. CTranslate2 takes it for zero, but training moves it."""
    decoder = model.get_decoder()
    start = decoder.embed_tokens.weight[model.config.decoder_start_token_id]
    decoder.embed_positions.weight[0] += decoder.embed_scale * start


def _run(converter: Any, out: Path) -> None:
    """Run a converter, and pass on its reasons for refusing a model in one line."""
    try:
        converter.convert(str(out), force=True)
    except (ValueError, NotImplementedError) as error:
        reasons = " ".join(str(error).split())
        raise InputError(f"CTranslate2 cannot run this model ({reasons}); use mocamp generate --fast") from None


def _change_config(out: Path, **changes: Any) -> None:
    config = json.loads((out / CONFIG_FILE).read_bytes())
    (out / CONFIG_FILE).write_text(json.dumps({**config, **changes}, indent=2) + "\n", encoding="utf-8")


def _target_vocabulary(out: Path) -> list[str]:
    name = SHARED_VOCABULARY if (out / SHARED_VOCABULARY).exists() else TARGET_VOCABULARY
    return list(json.loads((out / name).read_bytes()))
