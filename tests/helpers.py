"""Small random networks and batches."""

import json
from argparse import Namespace
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY
from torch.nn.utils.rnn import pad_sequence
from torch.utils._python_dispatch import TorchDispatchMode

from mocamp.families.base import Batch
from mocamp.formats.architecture import family_in, network_config
from mocamp.formats.checkpoint import load_weights, read_checkpoint
from mocamp.symbols import EOS, PAD

VOCABULARY = 24
SMALL = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"embed_dim": 16, "ffn_embed_dim": 24, "layers": 2, "attention_heads": 2}.items()
}
_SIZES = "--encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 48 --encoder-ffn-embed-dim 64 --dropout 0"
TINY_CMLM = f"--task cmlm --criterion cmlm --arch cmlm_tiny {_SIZES} --max-tokens 512"
TEACHER = (
    f"--arch transformer {_SIZES} --encoder-attention-heads 4 --decoder-attention-heads 4 --share-all-embeddings "
    "--encoder-normalize-before --decoder-normalize-before --max-tokens 512"
)
MOCA = (
    "--task moca --criterion moca --arch transformer --moca-candidates 4 --warmup-updates 1 "
    """--eval-bleu-args '{"max_len_b": 20}'"""
)
needs_cuda = pytest.mark.cuda


def scramble(module, seed):
    """Weights large and varied enough that every input matters, and that near-ties are rare."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            spread = (
                0.04 if name.endswith("bias") else 0.12 if name.endswith(("out_proj.weight", "fc2.weight")) else 0.3
            )
            weight.normal_(1.0 if "norm" in name and name.endswith("weight") else 0.0, spread)
    return module.eval()


def random_network(arch="cmlm_tiny", seed=0, vocabulary=VOCABULARY, **arguments):
    arguments = {"arch": arch, "max_target_positions": 14, **SMALL, **arguments}
    return scramble(family_in(arguments).network_class(network_config(arguments, vocabulary, vocabulary)), seed)


def dictionary(size=VOCABULARY):
    symbols = Dictionary()
    for index in range(size - len(symbols)):
        symbols.add_symbol(f"w{index}")
    return symbols


def stock_and_ours(arch="transformer", seed=0, **arguments):
    """One of fairseq's own models, and our network with its weights."""
    args = Namespace(arch=arch, task="translation", **{"max_target_positions": 64, **SMALL, **arguments})
    ARCH_CONFIG_REGISTRY[arch](args)
    symbols = dictionary()
    task = SimpleNamespace(source_dictionary=symbols, target_dictionary=symbols)
    stock = scramble(ARCH_MODEL_REGISTRY[arch].build_model(args, task), seed)
    ours = family_in(vars(args)).network_class(network_config(vars(args), VOCABULARY, VOCABULARY))
    load_weights(ours, stock.state_dict(), torch.zeros(2), "stock")
    return stock, ours.eval()


def random_rows(draws, count, shortest=0, longest=9, vocabulary=VOCABULARY):
    sizes = (draws.randint(shortest, longest) for _ in range(count))
    return [[*(draws.randrange(4, vocabulary) for _ in range(size)), EOS] for size in sizes]


def batch(rows, side="right"):
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=PAD, padding_side=side)


def training_batch(sources, targets, *, smoothing=0.0, noise=None):
    """Rows of ids as a family's `Batch`. `noise` is what the family gets when it asks for some."""
    return Batch(source=batch(sources), target=batch(targets), smoothing=smoothing, noise=lambda columns: noise)


def found(candidates, source):
    """One source's candidates as (tokens, score)."""
    pairs = zip(candidates.tokens[source].tolist(), candidates.scores[source].tolist(), strict=True)
    return [([token for token in tokens if token != PAD], score) for tokens, score in pairs if score > -torch.inf]


def assert_same_candidates(ours, expected):
    assert [tokens for tokens, _ in ours] == [tokens for tokens, _ in expected]
    assert [score for _, score in ours] == pytest.approx([score for _, score in expected], abs=1e-4)


@contextmanager
def operations():
    """Lists the names of torch's operations as they run. Indexing by a mask counts as `nonzero`."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            names.append(function.__name__.partition(".")[0])
            if names[-1].startswith("index") and isinstance(args[1], list):
                names.extend("nonzero" for index in args[1] if index is not None and index.dtype == torch.bool)
            return function(*args, **(kwargs or {}))

    names = []
    with Watch():
        yield names


def never_waiting(function, *arguments):
    """Stands in for CUDA graphs, and checks that the function never waits for the device."""
    with operations() as names:
        result = function(*arguments)
    assert names and not {"nonzero", "_local_scalar_dense", "lift_fresh"} & set(names)
    return result


def assert_same_gradients(first, second):
    others = dict(second.named_parameters())
    for name, weight in first.named_parameters():
        torch.testing.assert_close(weight.grad, others[name].grad, atol=2e-4, rtol=1e-3, msg=name)


def weights(path):
    return read_checkpoint(path)["model"]


def shadow(path):
    return read_checkpoint(path)["task_state"].get("shadow", {})


def assert_same_run(first, second, **tolerances):
    """The last weights and shadow of two save folders."""
    for read in (weights, shadow):
        torch.testing.assert_close(*(read(run / "checkpoint_last.pt") for run in (first, second)), **tolerances)


def read_lines(path):
    return path.read_text(encoding="utf-8").split("\n")[:-1]


def logged(log, tag):
    """The records of a `--log-format json` run, such as each validation's."""
    lines = (line.partition(f"| {tag} | ")[2] for line in log.splitlines())
    records = [json.loads(line) for line in lines if line.startswith("{")]
    return [{key.removeprefix(f"{tag}_"): float(value) for key, value in record.items()} for record in records]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def brevity(hypothesis, reference):
    """A metric that likelihood training cannot raise: how many words shorter than its reference an output is."""
    return len(reference.split()) - len(hypothesis.split())
