"""Writing an output loses nothing."""

import bz2
import gzip
import lzma
import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from mocamp.errors import InputError
from mocamp.formats.atomic import new_file, new_folder, open_output


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_of_two_writers_the_first_to_finish_keeps_its_own_text(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="exists"), new_file(out, overwrite=False) as slow:
        slow.write_text("slow")
        with new_file(out, overwrite=False) as quick:
            quick.write_text("quick")
        assert slow.read_text() == "slow"
    assert out.read_text() == "quick" and os.listdir(tmp_path) == ["out"]


def test_a_file_that_appears_in_the_folder_meanwhile_is_kept(tmp_path):
    with pytest.raises(InputError, match="notes"), new_folder(tmp_path / "out", ["ours"], overwrite=True):
        (tmp_path / "out").mkdir()
        (tmp_path / "out/notes").touch()
    assert os.listdir(tmp_path / "out") == ["notes"]


def test_a_killed_writers_scratch_is_cleared_away(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        (tmp_path / f".out.partial.{socket.gethostname()}.{ended.pid}.x").mkdir()
    with open_output(tmp_path / "out", overwrite=False):
        pass
    assert os.listdir(tmp_path) == ["out"]


def test_a_replacement_keeps_the_permissions_and_a_new_file_gets_the_usual_ones(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "old").touch()
    out.chmod(0o710)
    (out / "old").chmod(0o604)
    with new_folder(out, ["old"], overwrite=True) as scratch:
        (scratch / "old").write_text("second")
    with open_output(out / "old", overwrite=True) as file, open_output(out / "new", overwrite=False):
        file.write(b"third")
    (tmp_path / "usual").touch()
    assert (mode(out), mode(out / "old"), mode(out / "new")) == (0o710, 0o604, mode(tmp_path / "usual"))
    assert (out / "old").read_text() == "third"


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_an_output_is_compressed_as_it_is_named(tmp_path, suffix, library):
    with open_output(tmp_path / f"out.{suffix}", overwrite=False) as file:
        file.write(b"text\n")
    assert library.decompress((tmp_path / f"out.{suffix}").read_bytes()) == b"text\n"


def test_a_log_behind_a_descriptor_is_added_to(tmp_path):
    (log := tmp_path / "log").write_text("before ")
    with open(log, "ab") as held:
        (link := tmp_path / "stdout").symlink_to(f"/dev/fd/{held.fileno()}")
        with open_output(link, overwrite=True) as file:
            file.write(b"streamed ")
        with new_file(link, overwrite=True) as scratch:
            scratch.write_text("whole")
    assert log.read_text() == "before streamed whole"


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    (text := tmp_path / "text").write_text("precious")
    (tmp_path / "link").symlink_to(text)
    with open(text) as held:
        for name in (text, tmp_path / "link", Path(f"/dev/fd/{held.fileno()}")):
            with pytest.raises(InputError, match="destroy the input"), open_output(text, overwrite=True, inputs=[name]):
                pass
    with (
        pytest.raises(InputError, match="destroy"),
        new_folder(tmp_path, ["text", "link"], overwrite=True, inputs=[text]),
    ):
        pass
    assert text.read_text() == "precious"
