"""Validation's sample, its batch size, and what its metric is shown."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.helpers import logged, read_lines
from tests.metrics.users_metrics import calls
from tests.runner import fairseq, parsed, refusal

pytestmark = pytest.mark.usefixtures("stored")

MOCA = "data --task moca --arch cmlm_tiny --moca-candidates 2 --warmup-updates 1 --finetune-from-model model/model.pt"
METRIC = "--moca-metric tests.metrics.users_metrics:lengths_at_once"
RECORDING = f"{METRIC} --cmlm-length-score 0"  # as it is stored, so that the start is measured only once


def test_a_run_keeps_one_sample_and_its_metric_sees_whole_batches_with_their_sources():
    rows = [json.loads(line) for line in read_lines(Path("data/valid.jsonl"))]
    first = fairseq("train", MOCA, RECORDING, "--batch-size 2 --valid-sample-size 3 --max-update 1").log
    fairseq("train", MOCA, RECORDING, "--batch-size 2 --max-update 2")
    start, ranking, validation, _, resumed_validation = calls()
    assert start == validation == resumed_validation and len(start) == 3 == logged(first, "valid")[0]["bsz"]
    assert set(start) < {(row["source"], row["target"]) for row in rows}
    assert len(set(ranking)) == 2 and all(source and source != reference for source, reference in ranking)
    assert "--valid-sample-size 3" in refusal("train", MOCA, RECORDING, "--valid-sample-size 2")

    fairseq("validate", "data --task moca --path checkpoints/checkpoint_last.pt", METRIC)
    assert len(calls()[-1]) == len(rows)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_ranks_share_the_measure_of_the_start(stored, batch_size):
    """With the larger batch, one rank has nothing to decode."""
    ranks = f"--distributed-world-size 2 --distributed-no-spawn --distributed-init-method file://{stored}/meeting"
    flags = f"--valid-sample-size 3 --batch-size-valid {batch_size} --batch-size 2 --max-update 1 --lr 1e-12"

    def train(rank):
        return fairseq("train", MOCA, RECORDING, flags, ranks, f"--distributed-rank {rank}").log

    with ThreadPoolExecutor() as pool:
        log, _ = pool.map(train, range(2))
    batches = 3 // batch_size
    # The start's batches come once. Then each rank ranks a batch and validates, which an idle one does on a stand-in.
    assert len(calls()) == batches + 2 + (batches + 1)
    assert float(re.search(r"starting model has metric (\S+)", log)[1]) == logged(log, "valid")[0]["metric"]


@pytest.mark.parametrize(
    ("flags", "tokens", "sentences"),
    [
        ("", 4096, 4096),
        ("--batch-size 2", 4096, 4096),
        ("--max-tokens 9000", 9000, 9000),
        ("--batch-size 2 --max-tokens-valid 100", 100, 100),
        ("--batch-size-valid 7", 4096, 7),
    ],
)
def test_validation_has_its_own_batch_size(flags, tokens, sentences):
    args = parsed("train", MOCA, flags)
    assert (int(args.max_tokens_valid), int(args.batch_size_valid)) == (tokens, sentences)


def test_a_run_that_recorded_no_sample_goes_on_with_every_pair():
    assert parsed("train", MOCA).valid_sample_size == 4000
    assert parsed("train", "data --task moca --arch transformer --save-dir moca-run").valid_sample_size == 0


@pytest.mark.parametrize("flags", ["--valid-sample-size -1", "--eval-tokenized-bleu --eval-bleu-tokenizer moses"])
def test_bad_flags_are_refused(flags):
    assert flags.split()[0] in refusal("train", MOCA, flags)


def test_a_metric_that_cannot_work_stops_a_run_before_it_trains():
    flags = "data --task cmlm --arch cmlm_tiny --eval-bleu --eval-bleu-tokenizer mosses --log-interval 1"
    outcome = fairseq("train", flags, check=False)
    assert outcome.refused("no tokenizer mosses") and not logged(outcome.log, "train_inner")
