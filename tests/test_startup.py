"""The mends that let fairseq be imported. When a fault no longer shows without them, its mend can go."""

import subprocess
import sys

import pytest
import torch


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("module", "error", "is_faulty"),
    [
        ("fairseq.dataclass.utils", "str | None is not callable", sys.version_info >= (3, 14)),
        ("fairseq.models.model_utils", "has no attribute 'script'", not hasattr(torch.jit, "script")),
    ],
)
def test_fairseq_cannot_be_imported_without_each_mend(module, error, is_faulty):
    if not is_faulty:
        pytest.skip("these versions of Python and torch do not have the fault")
    assert error in python(f"import mocamp_startup; del mocamp_startup.MENDS[{module!r}]; import fairseq").stderr


def test_fairseq_is_mended_without_the_plugin_and_torch_is_left_as_it_was():
    outcome = python("""
import sys, torch
before = dict(vars(torch.jit))
from fairseq import options
assert "mocamp" not in sys.modules and vars(torch.jit).get("script") is before.get("script")
args, _ = options.get_training_parser().parse_known_args(["--max-tokens", "7", "--update-freq", "2"])
print(repr(args.max_tokens), args.update_freq, args.batch_size)
""")
    assert outcome.stdout.splitlines()[-1:] == ["7 [2] None"], outcome.stderr


def test_other_programs_import_nothing_more():
    outcome = python("import sys; print({'mocamp_startup', 'mocamp', 'torch', 'unittest'} & set(sys.modules))")
    assert outcome.stdout.strip() == "{'mocamp_startup'}"
