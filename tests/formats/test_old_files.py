"""torch's first file format, against what torch was given to write."""

import os
from argparse import Namespace

import pytest
import torch

from mocamp.errors import InputError
from mocamp.formats.checkpoint import read_checkpoint
from mocamp.formats.old_files import load_old_file


def saved(path, **content):
    state = {"args": Namespace(arch="transformer"), "model": {"weight": torch.arange(4000.0)}, **content}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path


def test_every_kind_of_tensor_comes_back_and_shared_ones_stay_shared(tmp_path):
    table = torch.arange(24.0).view(4, 6)
    tensors = {"table": table, "part": table[1:, ::2].T, "empty": torch.zeros(0, 3), "one": torch.tensor(3)}
    tensors |= {str(kind): table.to(kind) for kind in (torch.half, torch.double, torch.uint8, torch.bool)}
    torch.save(tensors, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with open(tmp_path / "old.pt", "rb") as file:
        loaded = load_old_file(file)
    torch.testing.assert_close(loaded, tensors, atol=0, rtol=0)
    loaded["table"].zero_()
    assert not loaded["part"].any()


@pytest.mark.parametrize("kept", [0, 10, 8000, -1])
def test_a_file_that_was_cut_short_is_refused(tmp_path, kept):
    path = saved(tmp_path / "old.pt")
    assert read_checkpoint(path)["model"]["weight"][-1] == 3999
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        read_checkpoint(path)


def test_code_in_the_file_is_refused_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(saved(tmp_path / "old.pt", extra_state=MakesFolder()))
    assert not (tmp_path / "made").exists()
