"""Cut a stream into windows, so that memory stays bounded."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

WINDOW_ITEMS = 2048
WINDOW_CHARACTERS = 2**21
PATIENCE = 0.01  # seconds to wait for one more line before answering


def windows(items: Iterable[T], size: Callable[[Any], int] = len) -> Iterator[list[T]]:
    window: list[T] = []
    characters = 0
    for item in items:
        window.append(item)
        characters += size(item)
        if len(window) == WINDOW_ITEMS or characters >= WINDOW_CHARACTERS:
            yield window
            window, characters = [], 0
    if window:
        yield window


def prompt_windows(lines: Iterable[str]) -> Iterator[list[str]]:
    """Like `windows`, but a pause in the input ends a window: a person or a slow pipe is answered at once."""
    waiting: queue.Queue[str | Exception | None] = queue.Queue(WINDOW_ITEMS)
    item: str | Exception | None = None

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    def burst() -> Iterator[str]:
        nonlocal item
        while isinstance(item, str):
            yield item
            try:
                item = waiting.get(timeout=PATIENCE)
            except queue.Empty:
                return

    threading.Thread(target=read, daemon=True).start()
    while isinstance(item := waiting.get(), str):
        yield from windows(burst())
        if not isinstance(item, str):
            break
    if item is not None:
        raise item
