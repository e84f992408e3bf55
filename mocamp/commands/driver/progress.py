"""Show how far a training has come: as a bar on a terminal, and otherwise as a line now and then."""

import math
import sys
import time

from tqdm import tqdm

from mocamp.commands.driver.log import Point

SECONDS_BETWEEN_LINES = 60


class Pace:
    """The rate of updates, measured from the first one seen. Starting up and earlier runs do not count."""

    def __init__(self) -> None:
        self._first: tuple[int, float] | None = None
        self.updates, self.seconds = 0, 0.0

    def note(self, update: int) -> None:
        """Record that the run has just reached this update."""
        now = time.monotonic()
        self._first = self._first or (update, now)
        self.updates, self.seconds = update - self._first[0], now - self._first[1]

    @property
    def seconds_an_update(self) -> float | None:
        return self.seconds / self.updates if self.updates and self.seconds else None


class Progress:
    """The updates made, the time left and the latest validation score, on standard error."""

    def __init__(self, updates: int, score: str, *, time_limit: float | None, latest_score: float | None) -> None:
        self.updates, self.score, self.time_limit, self.latest_score = updates, score, time_limit, latest_score
        self.pace, self.last_line_at = Pace(), -math.inf
        layout = "   {percentage:3.0f}%|{bar}| {desc}"
        self.bar = tqdm(total=updates, desc="starting", bar_format=layout, dynamic_ncols=True, disable=None)

    def show(self, point: Point) -> None:
        """Take in a point of the log."""
        if point.is_validation:
            self.latest_score = point.value
        else:
            self.pace.note(point.update)
        status, now = self._status(point.update), time.monotonic()
        if not self.bar.disable:
            self.bar.n = min(point.update, self.updates)
            self.bar.set_description_str(status)
        elif point.is_validation or now - self.last_line_at >= SECONDS_BETWEEN_LINES:
            self.say(status)
            self.last_line_at = now

    def say(self, text: str) -> None:
        """Write a line, above the bar if there is one."""
        tqdm.write(f"   {text}", file=sys.stderr)

    def close(self) -> None:
        self.bar.close()

    def _status(self, update: int) -> str:
        parts = [f"{update:,}/{self.updates:,} updates"]
        if self.pace.seconds_an_update:
            left = (self.updates - update) * self.pace.seconds_an_update
            if self.time_limit:
                left = min(left, self.time_limit - self.pace.seconds)
            parts.append(f"{tqdm.format_interval(max(left, 0))} left")
        if self.latest_score is not None:
            parts.append(f"validation {self.score} {self.latest_score:.2f}")
        return ", ".join(parts)
