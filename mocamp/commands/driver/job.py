"""What one call of `train` or `calibrate` works with, and the steps that the two have in common."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from mocamp.api.device import choose_device
from mocamp.commands.driver.corpus import Corpus
from mocamp.commands.driver.flags import check_fairseq_flags
from mocamp.commands.driver.given import GivenModel
from mocamp.commands.driver.plan import Schedule
from mocamp.commands.driver.stages import Stage, print_commands, run_stages, show_plan
from mocamp.commands.driver.training import Training
from mocamp.commands.driver.work import claimed, work_folder
from mocamp.formats.folder import WEIGHTS_FILE
from mocamp.settings import flag

# A restart must repeat these flags, since finished stages depend on them.
SETTLED = ("source_lang", "target_lang", "task", "prefix", "minutes", "max_update")


class Job:
    """The checked flags, the corpus, the device and the work folder. Making one writes nothing."""

    def __init__(self, args: Namespace, *, sample_size: int) -> None:
        check_fairseq_flags(args.fairseq_flags)
        self.args, self.work, self.device = args, work_folder(args.out), choose_device(args.device)
        self.on_gpu = self.device.type == "cuda"
        self.corpus = Corpus(args, sample_size=sample_size)

    def claim(self, request: dict[str, object]) -> AbstractContextManager[None]:
        """Hold the work folder. `request` has the command's own inputs, which a restart must repeat too."""
        if self.args.dry_run:
            return nullcontext()
        settled = {flag(name): getattr(self.args, name) for name in SETTLED}
        return claimed(self.work, {**request, "corpus": self.corpus.digest, **settled})

    def training(self, name: str, schedule: Schedule, data: str, start: Path | None, *flags: str) -> Training:
        """Describe a run in `runs/NAME` on the work folder's `data`, from the weights of the model folder `start`."""
        return Training(
            schedule=schedule,
            data=self.work / data,
            folder=self.work / "runs" / name,
            start=start / WEIGHTS_FILE if start else None,
            device=self.device,
            more_flags=[*flags, *self.args.fairseq_flags],
        )

    def carry_out(self, stages: Sequence[Stage], given: GivenModel | None, note: str, disk_bytes: int) -> None:
        """Show the plan, and then run it or print its commands."""
        show_plan([*self.corpus.describe(), f"{note} The device is {self.device}."], stages, self.work, disk_bytes)
        if not self.args.dry_run:
            run_stages(stages)
            return
        if given and given.import_command:
            print(shlex.join(map(str, given.import_command)))
        print_commands(stages)
