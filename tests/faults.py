"""Things that go wrong, as preludes for the runner."""

import os
import re
import resource
import signal
import sys
from pathlib import Path


def kill_at(step, folder):
    """SIGKILL at the process's `step`th change under `folder`. A file that is being opened is left half written."""
    changes = []

    def watch(event, args):
        writing = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (writing or event in ("os.rename", "os.mkdir", "os.remove", "shutil.rmtree")) and str(folder) in str(
            args[0]
        ):
            changes.append(event)
            if len(changes) == step:
                if writing:
                    os.write(os.open(args[0], args[2]), b"PK half")
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def fill_disk(size):
    """No file can grow past `size` bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def cap_memory(megabytes):
    """Allow this much more than the process and its libraries hold."""
    import mocamp.api.model
    import mocamp.commands.generate
    import mocamp.commands.prepare
    import mocamp.commands.score
    import mocamp.formats.binarized  # noqa: F401

    held = int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (held + megabytes * 2**20,) * 2)


def spoil_second_batch(kind):
    """Run out of memory, or overflow, once."""
    import torch
    from fairseq.tasks import FairseqTask

    torch.Tensor.cuda = lambda tensor: tensor  # fairseq's report of an overflow assumes a GPU
    train_step, calls = FairseqTask.train_step, []

    def spoiled(task, sample, model, *rest):
        result = train_step(task, sample, model, *rest)
        calls.append(sample)
        if len(calls) == 2 and kind == "memory":
            raise RuntimeError("out of memory")
        if len(calls) == 2:
            next(model.parameters()).grad.fill_(torch.inf)
        return result

    FairseqTask.train_step = spoiled


def show_a_gpu():
    """One that fails as soon as it is used."""
    import torch

    torch.cuda.is_available = lambda: True
    torch.cuda.current_device = lambda: 99


def record_shadows(folder):
    """Every rank saves its shadow after each update."""
    import torch

    from mocamp.moca.shadow import Shadow

    follow = Shadow.follow

    def recording(shadow, online):
        follow(shadow, online)
        torch.save(shadow.state_dict(), folder / f"shadow{torch.distributed.get_rank()}.pt")

    Shadow.follow = recording


def script_scores(start, *later):
    """Make MoCa's starting model, and then each validation, get these scores."""
    from mocamp.plugin.moca_task import MocaTask
    from mocamp.plugin.validation import Validator

    scores, post_validate = iter(later), MocaTask.post_validate

    def with_next_score(task, model, stats, agg):
        stats[task.cfg.best_checkpoint_metric] = next(scores)
        post_validate(task, model, stats, agg)

    Validator.measure = lambda *arguments: start
    MocaTask.post_validate = with_next_score


def report_checkpoint_reads():
    """Print a line each time that mocamp itself opens a checkpoint."""
    import torch

    load = torch.load

    def reporting(file, *more, **keywords):
        if sys._getframe(1).f_globals["__name__"].startswith("mocamp"):
            print(f"mocamp reads {file}")
        return load(file, *more, **keywords)

    torch.load = reporting


def pretend_bf16(has_it):
    """Say whether the processor multiplies in bf16. Without the instructions, PyTorch emulates them."""
    from dataclasses import replace

    from mocamp.nn import products

    products.PROCESSOR = replace(products.PROCESSOR, bf16=has_it)
