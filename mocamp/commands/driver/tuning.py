"""Choose the beam and the length penalty that a model will decode with, on the validation pairs."""

import json
import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mocamp.api.model import Model
from mocamp.commands.driver.job import Job
from mocamp.commands.driver.report import Measure, measure
from mocamp.commands.driver.stages import say
from mocamp.decoding import SETTINGS
from mocamp.formats.atomic import new_file, new_folder

BEAM = 4  # is tried in the place of a greedy search
PENALTY_STEP, MOST_STEPS = 0.25, 4
RECORD = "tuning.json"  # in the work folder


class Search(NamedTuple):
    """The settings that are chosen."""

    beam: int
    length_penalty: float


def tune_decoding(job: Job, folder: Path, metric: str, out: Path) -> None:
    """Copy a model folder, with the best search as its default. A model without a beam keeps its settings."""
    model = Model.open(folder, device=str(job.device))

    @cache
    def measured(search: Search) -> Measure:
        flags = f"--beam {search.beam} --length-penalty {search.length_penalty:g}"
        result = measure(job, flags, model, metric, **search._asdict())
        say(f"   {flags}: {metric} {result.score:.2f}")
        return result

    if set(Search._fields) <= set(model.family.decoding_settings):
        own = Search(model.decoding().beam, model.decoding().length_penalty)
        best = best_search(own, lambda search: measured(search).score)
        measures, changes = [measured(own), measured(best)], best._asdict() if best != own else {}
    else:
        measures, changes = [measure(job, "", model, metric)] * 2, {}
    with new_file(job.work / RECORD, overwrite=True) as scratch:
        scratch.write_text(json.dumps(measures), encoding="utf-8")
    with new_folder(out, (), overwrite=False) as scratch:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        replace(model.folder, decoding={**model.folder.decoding, **changes}).save(scratch)


def tuning_measures(job: Job) -> list[Measure]:
    """Read the measures of the model's earlier search and of the chosen one. Each is named by its flags."""
    return [Measure(*row) for row in json.loads((job.work / RECORD).read_text(encoding="utf-8"))]


def best_search(own: Search, score: Callable[[Search], float]) -> Search:
    """Step the length penalty up, or else down, while the score rises. `own` stays unless another search beats it."""
    lowest, highest = SETTINGS["length_penalty"].within or (-math.inf, math.inf)
    start = best = own._replace(beam=BEAM) if own.beam == 1 else own
    for step in (PENALTY_STEP, -PENALTY_STEP):
        for _ in range(MOST_STEPS):
            following = best._replace(length_penalty=round(best.length_penalty + step, 6))
            if not lowest <= following.length_penalty <= highest or score(following) <= score(best):
                break
            best = following
        if best != start:
            break
    return best if score(best) > score(own) else own
