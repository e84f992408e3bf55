"""Fast mode adapts to a model's confidence, which random weights lack. So record what it does on a trained model."""

import random
from collections import defaultdict
from contextlib import AbstractContextManager
from pathlib import Path
from unittest.mock import patch

import torch

import mocamp
from mocamp.families.cmlm.canvas import Canvas
from mocamp.formats.text import read_texts

# By a sentence's likeliest length: the share of each candidate's words that each pass masked, [pass][candidate].
Schedules = dict[int, list[list[list[float]]]]
PLAN = Canvas.plan
DRAWS = random.Random(0)


def record(model: Path, sources: Path) -> Schedules:
    """Decode the sources with a trained CMLM in fast mode, and note what each pass masked."""
    shares = defaultdict(list)

    def recording(canvas: Canvas, counts: torch.Tensor) -> object:
        shares[canvas].append(counts / canvas.lengths)
        return PLAN(canvas, counts)

    with patch.object(Canvas, "plan", recording):
        mocamp.load(model, device="cpu").generate(read_texts(sources, "source"), passes=10, lengths=5, fast=True)
    found = defaultdict(list)
    for canvas, passes in shares.items():
        for length, schedule in zip(canvas.lengths[:, 0].tolist(), torch.stack(passes, 1).tolist(), strict=True):
            found[length].append(schedule)
    return dict(found)


def replaying(schedules: Schedules) -> AbstractContextManager:
    """Make each sentence follow a recorded one of the nearest length, within a `with` block."""

    def follow(canvas: Canvas, counts: torch.Tensor) -> object:
        if not hasattr(canvas, "script"):
            nearest = (min(schedules, key=lambda known: abs(known - n)) for n in canvas.lengths[:, 0].tolist())
            canvas.script = iter(torch.tensor([DRAWS.choice(schedules[length]) for length in nearest]).unbind(1))
        return PLAN(canvas, (next(canvas.script) * canvas.lengths).round().long())

    return patch.object(Canvas, "plan", follow)
