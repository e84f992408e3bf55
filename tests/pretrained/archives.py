"""Tiny random models, saved as fairseq's published archives are. None of this uses mocamp's tables."""

import io
import re
import sys
from argparse import Namespace
from collections import Counter, OrderedDict
from types import SimpleNamespace
from unittest import mock

import torch
from fairseq.data import Dictionary
from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY
from fairseq.sequence_generator import SequenceGenerator

from tests.helpers import SMALL, scramble, write_lines

TEXTS = [
    "The well-known dog didn't run, and the well-fed cat ran.",
    'A "running" dog & the known cats (all of them) are running!',
    "Der bekannte Hund läuft, und die bekannten Katzen laufen.",
]
OLD_NORMS = {
    "encoder": ["self_attn_layer_norm", "final_layer_norm"],
    "decoder": ["self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"],
}


def stock_model(symbols, arch, **arguments):
    """One of fairseq's own models, and its arguments."""
    args = Namespace(arch=arch, task="translation", max_source_positions=64, max_target_positions=64)
    vars(args).update({**SMALL, **arguments})
    ARCH_CONFIG_REGISTRY[arch](args)
    task = SimpleNamespace(source_dictionary=symbols, target_dictionary=symbols)
    return scramble(ARCH_MODEL_REGISTRY[arch].build_model(args, task), 0), args


def stock_beam(stock, symbols, ids, beam=3, **keywords):
    """The best output of fairseq's own search, for one source."""
    generator = SequenceGenerator([stock], symbols, beam_size=beam, max_len_b=8)
    sample = {"net_input": {"src_tokens": torch.tensor([ids]), "src_lengths": torch.tensor([len(ids)])}}
    return generator.generate([stock], sample, **keywords)[0][0]["tokens"]


def fused(weights):
    """Join the queries', keys' and values' projections, as fairseq did until late in 2019."""
    old = OrderedDict((name, value) for name, value in weights.items() if not re.search(r"\.[qkv]_proj\.", name))
    for name in weights:
        if found := re.fullmatch(r"(.*)\.q_proj\.(\w+)", name):
            parts = [weights[f"{found[1]}.{role}_proj.{found[2]}"] for role in "qkv"]
            old[f"{found[1]}.in_proj_{found[2]}"] = torch.cat(parts)
    return old


def numbered_norms(weights, sides=("encoder", "decoder")):
    """Keep each layer's norms in a list, as fairseq did in 2018."""
    old = OrderedDict()
    for name, value in weights.items():
        side = name.partition(".")[0]
        for number, norm in enumerate(OLD_NORMS[side] if side in sides else []):
            name = name.replace(f".{norm}.", f".layer_norms.{number}.")
        old[name] = value
    return old


def save_old(path, args, weights):
    """Write a checkpoint in torch's first format, with meters pickled under the names that they had in 2019."""
    names = ("AverageMeter", "TimeMeter", "StopwatchMeter")
    classes = {name: type(name, (), {"__module__": "fairseq.meters"}) for name in names}
    meters = OrderedDict((name, cls()) for name, cls in classes.items())
    for meter in meters.values():
        meter.sum, meter.n = torch.tensor(2.5), 3
    state = {
        "args": args,
        "model": weights,
        "optimizer_history": [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 9}],
        "extra_state": {"epoch": 3, "batch_offset": 0, "train_meters": meters},
    }
    with mock.patch.dict(sys.modules, {"fairseq.meters": SimpleNamespace(**classes)}):
        torch.save(state, path, _use_new_zipfile_serialization=False)


def write_dictionaries(folder, words, *names):
    """Write the same dictionary under each name, and load it as fairseq does."""
    lines = [f"{word} {count}" for word, count in Counter(words).most_common()]
    for name in names:
        write_lines(folder / name, lines)
    return Dictionary.load(str(folder / names[0]))


def learn_merges(lines):
    """The pairs that BPE joins in these tokenized lines, in order."""
    from subword_nmt.learn_bpe import learn_bpe

    codes = io.StringIO()
    learn_bpe(io.StringIO("\n".join(lines)), codes, 40)
    return [tuple(line.split()) for line in codes.getvalue().splitlines()[1:]]


def apply_merges(merges, line):
    """fastBPE's rule: a word's last letter carries the end mark, and the earliest merge that fits is made first."""
    subwords = []
    for word in line.split():
        parts = [*word[:-1], f"{word[-1]}</w>"]
        while fitting := [
            (merges.index(pair), at) for at in range(len(parts)) if (pair := tuple(parts[at : at + 2])) in merges
        ]:
            at = min(fitting)[1]
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        subwords += [*(f"{part}@@" for part in parts[:-1]), parts[-1].removesuffix("</w>")]
    return subwords
