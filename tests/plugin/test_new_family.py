"""A family from outside the package is trained, calibrated, exported and decoded, with no change to mocamp."""

import json
import random
from functools import partial
from importlib import import_module
from pathlib import Path

from mocamp.commands.helpers.toy import NOUNS
from mocamp.formats.checkpoint import read_checkpoint, section
from tests.helpers import logged, read_lines, write_lines
from tests.runner import fairseq, mocamp

USER_DIR = Path(__file__).with_name("word_for_word")
add_the_family = partial(import_module, "tests.plugin.word_for_word")


def test_a_family_from_outside_is_trained_calibrated_and_decoded(stored):
    draws = random.Random(0)
    sources = [draws.sample(list(NOUNS), draws.randint(4, 6)) for _ in range(40)]
    write_lines(Path("words.en"), map(" ".join, sources))
    write_lines(Path("words.xx"), (" ".join(NOUNS[word] for word in source) for source in sources))
    fairseq("preprocess", "-s en -t xx", "--trainpref words --validpref words --destdir words")
    run = partial(fairseq, plugin=USER_DIR)
    rarely = "--arch word_tiny --validate-interval 99 --save-interval 99 --best-checkpoint-metric bleu"

    run("train", "words --task cmlm --word-sharpness 2 --max-update 3 --save-dir trained", rarely)
    ranking = "--moca-candidates 4 --moca-metric chrf --moca-likelihood-weight 10"
    schedule = "--lr 0.02 --warmup-updates 1 --max-update 20 --finetune-from-model trained/checkpoint_last.pt"
    log = run("train", "words --task moca", ranking, schedule, rarely).log
    best = read_checkpoint(Path("checkpoints/checkpoint_best.pt"))
    assert best["task_state"]["best"] > best["task_state"]["start"] + 10
    record = logged(log, "train")[0]
    assert record["distinct"] == 4 and record["rank_loss"] > 0 and section(best, "model")["word_sharpness"] == 2

    texts = run("generate", "words --task cmlm --gen-subset valid --path checkpoints/checkpoint_best.pt").texts
    mocamp("export checkpoints/checkpoint_best.pt --data words --out exported", prelude=add_the_family)
    mocamp("generate exported --input words.en --output out", prelude=add_the_family)
    assert read_lines(Path("out")) == texts
    report = json.loads(mocamp("score --json --hyp out --ref words.xx").out)
    assert round(report["bleu"], 2) == best["task_state"]["best"]
