"""Metrics as users write them."""

import json
from pathlib import Path


def lengths(hypothesis, reference, source):
    return 100 * len(source) + 10 * len(reference) + len(hypothesis)


def lengths_at_once(hypotheses, references, sources):
    """It also leaves a line in the working folder for each call."""
    with open("calls.jsonl", "a", encoding="utf-8") as file:
        print(json.dumps(list(zip(sources, references, strict=True))), file=file)
    return list(map(lengths, hypotheses, references, sources))


def calls():
    """List the (source, reference) pairs of each call of `lengths_at_once`."""
    return [list(map(tuple, json.loads(line))) for line in Path("calls.jsonl").read_text().splitlines()]


def with_a_default(source, target, sources=7):
    return sources


def one_score(hypotheses, references):
    return [1.0]


def no_list(hypotheses, references):
    return 1.0


def no_number(hypothesis, reference):
    return None


lengths_at_once.batched = one_score.batched = no_list.batched = True
