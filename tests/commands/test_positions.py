"""Accuracy by position."""

import random

import torch

import mocamp
from mocamp.commands.helpers.positions import accuracy_by_position, right_guesses
from mocamp.families.autoregressive.scoring import next_tokens
from mocamp.symbols import EOS, PAD
from tests.helpers import batch, random_rows, read_lines, stock_and_ours


@torch.no_grad()
def test_the_guesses_are_stock_fairseqs():
    (stock, ours), draws = stock_and_ours(), random.Random(0)
    sources, targets = random_rows(draws, 5), random_rows(draws, 5)
    guesses = next_tokens(ours, batch(sources), batch(targets)).tolist()
    for source, target, found in zip(sources, targets, guesses, strict=True):
        logits = stock(torch.tensor([source]), None, torch.tensor([[EOS, *target[:-1]]]))[0][0]
        assert found == logits.argmax(1).tolist() + [PAD] * (len(found) - len(target))


def test_a_model_guesses_its_own_greedy_output_and_not_another_text(teacher_model, raw):
    model, sources = mocamp.load(teacher_model, device="cpu"), read_lines(raw / "test.en")
    outputs = model.generate(sources, beam=1)
    guesses = right_guesses(model, sources, outputs)
    assert guesses == [[True] * len(row) for row in model.folder.target.encode(outputs)]
    assert not all(map(all, right_guesses(model, sources, [f"{text} ga" for text in outputs])))


def test_the_ranges_hold_every_token_and_one_long_text_does_not_stretch_them():
    table = accuracy_by_position([[True] * 3 + [False] * 17] * 40 + [[False] * 500])
    assert [tuple(row.values()) for row in table[:2]] == [(1, 2, 82, 97.6), (3, 4, 82, 48.8)]
    assert len(table) == 10 and tuple(table[-1].values()) == (19, 500, 80 + 482, 0.0)
