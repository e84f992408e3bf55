"""BART between Hugging Face's format and ours. Both name their weights alike, apart from a prefix."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from mocamp.decoding import Decoding
from mocamp.errors import InputError, first_line, import_extra
from mocamp.families.base import Ability
from mocamp.families.candidates import DEFAULT_MAX_LEN
from mocamp.families.registry import family_of
from mocamp.formats.architecture import network_config
from mocamp.formats.atomic import new_folder
from mocamp.formats.checkpoint import load_weights, section
from mocamp.formats.dictionary import write_dictionary
from mocamp.formats.folder import Folder
from mocamp.formats.ownership import model_files
from mocamp.formats.tokenizers import HuggingFace
from mocamp.formats.trained import open_trained, write_model
from mocamp.nn.transformer import Transformer
from mocamp.symbols import BOS, EOS, PAD, SPECIAL_SYMBOLS

logger = logging.getLogger(__name__)

HF_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
EXPORT_MARK = {"exported_by": "mocamp"}  # in config.json, it tells our exports from a user's own models
# fairseq's argument -> Transformers' setting
SIZES = {
    **{f"{side}_embed_dim": "d_model" for side in ("encoder", "decoder")},
    **{f"{side}_ffn_embed_dim": f"{side}_ffn_dim" for side in ("encoder", "decoder")},
    **{f"{side}_{name}": f"{side}_{name}" for side in ("encoder", "decoder") for name in ("layers", "attention_heads")},
    **{f"max_{side}_positions": "max_position_embeddings" for side in ("source", "target")},
    **{name: name for name in ("dropout", "attention_dropout", "activation_dropout")},
}
ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "gelu_accurate": "gelu_new"}
BART = {
    "encoder_learned_pos": True,
    "decoder_learned_pos": True,
    "encoder_normalize_before": False,
    "decoder_normalize_before": False,
    "layernorm_embedding": True,
    "share_all_embeddings": True,
}
VERSIONS = ("encoder.version", "decoder.version")
FAIRSEQ_ONLY = (*VERSIONS, "decoder.output_projection.weight")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turn any failure to fetch or read a model into one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub, JSON and safetensors each have their own
        raise InputError(f"cannot load {name} ({first_line(error)}); check the name or folder") from None


def import_bart(name: str, out: Path, *, overwrite: bool = False) -> None:
    """Write a model folder from a BART on the Hugging Face hub, or in a local folder."""
    transformers = import_extra("transformers", "hf")
    with new_folder(out, model_files(out), overwrite=overwrite, inputs=[Path(name)]) as scratch:
        with _loading(name):
            kind = transformers.PretrainedConfig.get_config_dict(name)[0].get("model_type")
            if kind != "bart":
                raise InputError(f"{name} is a {kind or 'nameless'} model; only bart models can be imported")
            model, report = transformers.BartForConditionalGeneration.from_pretrained(name, output_loading_info=True)
            backend = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer
        config = model.config
        symbols = [backend.id_to_token(index) or f"madeupword{index}" for index in range(config.vocab_size)]
        activations = {theirs: ours for ours, theirs in ACTIVATIONS.items()}
        if obstacles := _obstacles(model, report["missing_keys"], symbols):
            raise InputError(f"{name} {obstacles[0]}, so fairseq's bart cannot hold it")

        arguments = {
            **BART,
            **{ours: getattr(config, theirs) for ours, theirs in SIZES.items()},
            "arch": "bart_large" if config.d_model > 768 else "bart_base",
            "activation_fn": activations[config.activation_function],
            "no_scale_embedding": not config.scale_embedding,
        }
        network = Transformer(network_config(arguments, len(symbols), len(symbols)))
        weights = {key: value for key, value in model.model.state_dict().items() if key != "shared.weight"}
        weights.update({key: network.state_dict()[key] for key in VERSIONS})
        load_weights(network, weights, torch.zeros(2), name)

        decoding = _decoding_settings(model.generation_config)
        folder = Folder(
            path=scratch, source_lang="src", target_lang="tgt", tokenizer=HuggingFace.kind, decoding=decoding
        )
        backend.save(str(scratch / str(HuggingFace.file)))
        for language in (folder.source_lang, folder.target_lang):
            write_dictionary(folder.dictionary(language), symbols)
        write_model(scratch, arguments, network, folder)
    logger.info(f"wrote {out}: fine-tune it with --arch {arguments['arch']} --finetune-from-model {out}/model.pt")


def _obstacles(model: Any, missing_weights: Sequence[str], symbols: Sequence[str]) -> list[str]:
    """List the ways in which a Hugging Face model departs from the BART that fairseq has."""
    config = model.config
    checks = {
        "lacks some of its weights": set(missing_weights) - {"final_logits_bias"},
        "has an output bias": model.final_logits_bias.any(),
        "has an untied output layer": not torch.equal(model.lm_head.weight, model.model.shared.weight),
        f"uses the activation {config.activation_function}": config.activation_function not in ACTIVATIONS.values(),
        "has other special tokens than BART's": tuple(symbols[:4]) != SPECIAL_SYMBOLS,
        "has a token with whitespace": any(symbol.split() != [symbol] for symbol in symbols),
        "starts decoding from another token than </s>": config.decoder_start_token_id not in (EOS, None),
    }
    return [obstacle for obstacle, is_found in checks.items() if is_found]


def _decoding_settings(generation: Any) -> dict[str, Any]:
    """Convert Transformers' generation settings to ours. Its lengths count the start token, and its maximum EOS too."""
    given = generation.to_diff_dict()
    settings = {
        "beam": given.get("num_beams"),
        "length_penalty": given.get("length_penalty"),
        "no_repeat_ngram": given.get("no_repeat_ngram_size"),
        "force_bos": given.get("forced_bos_token_id") == BOS,
    }
    if given.get("min_new_tokens"):
        settings["min_len"] = given["min_new_tokens"]
    elif (given.get("min_length") or 0) > 1:
        settings["min_len"] = given["min_length"] - 1
    if given.get("max_new_tokens"):
        settings["max_len_b"] = given["max_new_tokens"] - 1
    elif given.get("max_length"):
        settings["max_len_b"] = given["max_length"] - 2
    return {name: value for name, value in settings.items() if value is not None}


def _generation_config(transformers: Any, decoding: Decoding, positions: int) -> Any:
    """Convert our decoding settings to those of Transformers."""
    longest = DEFAULT_MAX_LEN if decoding.max_len_b is None else decoding.max_len_b
    beams = {"length_penalty": decoding.length_penalty, "early_stopping": True} if decoding.beam > 1 else {}
    return transformers.GenerationConfig(
        bos_token_id=BOS,
        pad_token_id=PAD,
        eos_token_id=EOS,
        decoder_start_token_id=EOS,
        forced_eos_token_id=EOS,
        forced_bos_token_id=BOS if decoding.force_bos else None,
        num_beams=decoding.beam,
        no_repeat_ngram_size=decoding.no_repeat_ngram,
        min_length=decoding.min_len + 1,
        max_length=min(longest + 2 + int(decoding.max_len_a * positions), positions),
        **beams,
    )


def export_bart(checkpoint: Path, data: Path | None, out: Path, *, overwrite: bool = False) -> None:
    """Write a BART as a folder that Transformers loads."""
    transformers = import_extra("transformers", "hf")
    with new_folder(out, _exported_files(out), overwrite=overwrite, inputs=[checkpoint, data]) as scratch:
        state, network, folder = open_trained(checkpoint, data)
        arguments = section(state, "model")
        settings = {theirs: arguments.get(ours) or 0 for ours, theirs in SIZES.items()}
        settings["max_position_embeddings"] = network.limits[0]
        like_bart = all(bool(arguments.get(name)) == value for name, value in BART.items())
        writes_like_bart = Ability.WRITE_BOS in family_of(network).abilities
        fits = writes_like_bart and like_bart and network.limits[0] == network.limits[1]
        if not fits or folder.tokenizer != HuggingFace.kind or network.config.encoder.activation not in ACTIVATIONS:
            raise InputError(
                f"--format hf needs a BART with the tokenizer of mocamp import, and {checkpoint} is not one"
            )
        config = transformers.BartConfig(
            vocab_size=network.config.decoder.vocabulary,
            activation_function=ACTIVATIONS[network.config.encoder.activation],
            scale_embedding=network.config.encoder.scale_embedding,
            **settings,
            **EXPORT_MARK,
        )
        model = transformers.BartForConditionalGeneration(config)
        weights = {key: value for key, value in network.state_dict().items() if key not in FAIRSEQ_ONLY}
        model.model.load_state_dict({**weights, "shared.weight": weights["encoder.embed_tokens.weight"]})
        model.generation_config = _generation_config(transformers, folder.default_decoding(), network.limits[1])
        model.save_pretrained(scratch)
        shutil.copymode(scratch / "config.json", scratch / "model.safetensors")  # it is saved for its owner alone
        tokens = dict(zip(("bos_token", "pad_token", "eos_token", "unk_token"), SPECIAL_SYMBOLS, strict=True))
        transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(folder.source.path),
            model_max_length=network.limits[0],
            model_input_names=["input_ids", "attention_mask"],
            **tokens,
        ).save_pretrained(scratch)
    logger.info(f"wrote {out}")


def _exported_files(path: Path) -> Sequence[str]:
    """Name the files of an earlier export. Any other path has none."""
    try:
        config = json.loads((path / "config.json").read_bytes())
    except (OSError, ValueError):
        return ()
    return HF_FILES if isinstance(config, dict) and EXPORT_MARK.items() <= config.items() else ()
