"""The libraries that are timed. Each module has `prepare(contender, setting, device)`, which gives a `Translate`."""

from collections.abc import Callable

Translate = Callable[[list[str]], list[str]]  # raw texts -> raw texts


def batches_by_length(texts: list[str], size: int) -> list[list[int]]:
    """Group the texts' indices into batches of similar length, the longest first."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    return [order[start : start + size] for start in range(0, len(order), size)]


def in_batches(translate_batch: Translate, size: int | None) -> Translate:
    """Make a function that translates any number of texts in batches of similar length."""
    if size is None or size == 1:  # the engine, or else the runner, divides the texts
        return translate_batch

    def translate(texts: list[str]) -> list[str]:
        outputs = {}
        for batch in batches_by_length(texts, size):
            outputs.update(zip(batch, translate_batch([texts[index] for index in batch]), strict=True))
        return [outputs[index] for index in range(len(texts))]

    return translate


def set_torch_threads(count: int) -> None:
    """Set PyTorch's threads, unless they are right already: setting them empties its cache of kernels."""
    import torch

    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
