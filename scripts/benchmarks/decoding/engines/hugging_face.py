"""Transformers' `generate`, with the settings that are stored beside the model."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from benchmarks.decoding.contender import Contender, Setting
from benchmarks.decoding.engines import Translate, in_batches, set_torch_threads
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer


def prepare(contender: Contender, setting: Setting, device: str) -> Translate:
    """Load an exported model, and give the function that translates with it."""
    set_torch_threads(setting.threads)
    model, tokenizer = load(contender.model, device)

    @torch.inference_mode()
    def translate_batch(texts: list[str]) -> list[str]:
        inputs = tokenizer([contender.prefix + text for text in texts], padding=True, return_tensors="pt")
        return tokenizer.batch_decode(model.generate(**inputs.to(device)), skip_special_tokens=True)

    return in_batches(translate_batch, setting.batch_size)


@cache
def load(path: Path, device: str) -> tuple[Any, Any]:
    """Open a model and its tokenizer."""
    return AutoModelForSeq2SeqLM.from_pretrained(path).to(device), AutoTokenizer.from_pretrained(path)
