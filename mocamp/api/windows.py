"""Cut a stream into windows, so that memory stays bounded."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

WINDOW_ITEMS = 2048
WINDOW_CHARACTERS = 2**21
PATIENCE = 0.01  # seconds to wait for one more line before answering


def windows[T](items: Iterable[T], size: Callable[[Any], int] = len) -> Iterator[list[T]]:
    """Group items into lists that are limited both in number and in total size."""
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
    """Group lines as `windows` does, but end a window at a pause, so that a slow pipe is answered at once."""
    reader = _BackgroundReader(lines)
    while not reader.has_ended:
        yield from windows(reader.lines_until_pause())
    if reader.error is not None:
        raise reader.error


class _BackgroundReader:
    """Reads lines in a thread of its own, so that a pause in them can be noticed."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.has_ended = False
        self.error: Exception | None = None
        self._waiting: queue.Queue[str | None] = queue.Queue(WINDOW_ITEMS)  # None marks the end
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def lines_until_pause(self) -> Iterator[str]:
        """Wait for a line, and yield it with all those that follow it closely."""
        line = self._waiting.get()
        while line is not None:
            yield line
            try:
                line = self._waiting.get(timeout=PATIENCE)
            except queue.Empty:
                return
        self.has_ended = True

    def _read(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                self._waiting.put(line)
        except Exception as error:
            self.error = error
        self._waiting.put(None)
