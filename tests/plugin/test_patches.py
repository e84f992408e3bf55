"""Each patch's fault, shown on the unpatched library. When one of these tests fails, its patch can go."""

import pickle
from argparse import ArgumentParser
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from fairseq import checkpoint_utils, options, utils
from fairseq.data.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
from fairseq.dataclass.configs import CheckpointConfig
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask

from mocamp.plugin import patches


@pytest.fixture(autouse=True)
def undo_patches(monkeypatch):
    """Start from stock fairseq's functions, and put back whatever a test replaces."""
    monkeypatch.setattr(checkpoint_utils, "torch_persistent_save", checkpoint_utils.torch_persistent_save)
    monkeypatch.setattr(checkpoint_utils, "PathManager", PathManager)
    monkeypatch.setattr(checkpoint_utils, "load_checkpoint_to_cpu", patches.stock_load_checkpoint)
    monkeypatch.setattr(utils, "clip_grad_norm_", patches.stock_clip_grad_norm)
    monkeypatch.setattr(utils, "get_rng_state", utils.get_rng_state)
    monkeypatch.setattr(utils, "set_rng_state", utils.set_rng_state)
    monkeypatch.setattr(options, "parse_args_and_arch", patches.stock_parse_args_and_arch)
    monkeypatch.setattr(checkpoint_utils.save_checkpoint, "__dict__", {})


def use_the_gpu():
    raise RuntimeError("the GPU was used")


def test_torch_refuses_fairseqs_checkpoints(stored):
    allowed = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    try:
        with pytest.raises(Exception, match=r"argparse\.Namespace"):
            checkpoint_utils.load_checkpoint_to_cpu("cmlm-run/checkpoint_last.pt")
        patches.allow_fairseq_checkpoints()
        assert checkpoint_utils.load_checkpoint_to_cpu("cmlm-run/checkpoint_last.pt")["model"]
    finally:
        torch.serialization.add_safe_globals(allowed)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="this torch still reads them")
def test_torch_refuses_files_from_before_its_zip_format(stored):
    state = torch.load("cmlm-run/checkpoint_last.pt", weights_only=False)
    torch.save(state, "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(pickle.UnpicklingError, match="not in the zipfile format"):
        checkpoint_utils.load_checkpoint_to_cpu("old.pt")
    patches.read_old_files()
    torch.testing.assert_close(checkpoint_utils.load_checkpoint_to_cpu("old.pt")["model"], state["model"])


def test_a_dataset_that_has_been_read_cannot_be_sent_to_a_worker(tmp_path):
    builder = IndexedDatasetBuilder(str(tmp_path / "rows.bin"))
    builder.add_item(torch.tensor([4, 2]))
    builder.finalize(str(tmp_path / "rows.idx"))
    rows = IndexedDataset(str(tmp_path / "rows"))
    assert len(rows[0]) == 2
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(rows)


def test_fairseq_reads_a_checkpoint_without_mending_its_weights(stored):
    state = torch.load("model/model.pt", weights_only=False)
    state["model"] = {"encoder.layers.0.layer_norms.0.weight": torch.ones(1)}
    assert list(patches.stock_upgrade_state_dict(state)["model"]) == ["encoder.layers.0.layer_norms.0.weight"]
    patches.upgrade_old_layouts()
    assert "encoder.layers.0.self_attn_layer_norm.weight" in checkpoint_utils._upgrade_state_dict(state)["model"]


def test_fairseq_prints_help_and_needs_an_architecture_before_it_asks_a_task(capsys):
    with pytest.raises(SystemExit):
        options.parse_args_and_arch(options.get_training_parser(), ["--task", "moca", "--help"])
    assert "--moca-momentum" not in capsys.readouterr().out
    with pytest.raises(RuntimeError, match=r"^$"):
        options.parse_args_and_arch(options.get_training_parser(), ["data", "--task", "cmlm"])


def test_a_task_alone_cannot_choose_the_criterion_or_check_the_flags(monkeypatch):
    def parse(add_defaults):
        def add_args(parser: ArgumentParser):
            FairseqTask.add_args.__func__(TranslationTask, parser)
            add_defaults(parser)

        monkeypatch.setattr(TranslationTask, "add_args", add_args)
        words = ["data", "--arch", "transformer", "--label-smoothing", "0.2"]
        return options.parse_args_and_arch(options.get_training_parser(), words, parse_known=True)

    defaults, checked = {"criterion": "label_smoothed_cross_entropy"}, []
    assert parse(lambda parser: parser.set_defaults(**defaults))[1] == ["--label-smoothing", "0.2"]
    args, unknown = parse(
        lambda parser: patches.add_defaults_and_checks(parser, lambda _: defaults, lambda args, _: checked.append(args))
    )
    assert (args.label_smoothing, unknown, checked) == (0.2, [], [args])


def test_fairseq_copies_straight_over_a_checkpoint(tmp_path):
    def is_written_in_place():
        best = tmp_path / "checkpoint_best.pt"
        best.write_text("old")
        with open(best) as earlier_file:
            checkpoint_utils.PathManager.copy(__file__, str(best), overwrite=True)
            return earlier_file.read() != "old"

    assert is_written_in_place()
    patches.save_atomically()
    assert not is_written_in_place()


def test_fairseqs_save_fails_without_a_plain_message_or_not_at_all(tmp_path, monkeypatch):
    def full_disk(state, file):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", full_disk)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between fairseq's attempts
    try:  # 0.12.2 only logs the error and carries on; later versions end in a traceback
        checkpoint_utils.torch_persistent_save({}, str(tmp_path / "stock.pt"))
    except OSError:
        assert [path.name for path in tmp_path.iterdir()] == ["stock.pt.tmp"]
    patches.save_atomically()
    with pytest.raises(SystemExit, match="free some space"):
        checkpoint_utils.torch_persistent_save({}, str(tmp_path / "ours.pt"))
    assert not list(tmp_path.glob("*ours*"))


@pytest.mark.filterwarnings("ignore:amp_C")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_fairseq_clips_a_cpus_gradients_on_any_gpu_that_it_sees(monkeypatch, dtype):
    def clip():
        weights = [torch.nn.Parameter(torch.zeros(1, dtype=dtype)) for _ in range(2)]
        weights[0].grad, weights[1].grad = torch.tensor([3.0], dtype=dtype), torch.tensor([4.0], dtype=dtype)
        return [float(value) for value in (utils.clip_grad_norm_(weights, 1.0), *(one.grad for one in weights))]

    expected = clip()
    monkeypatch.setattr(utils, "multi_tensor_l2norm_available", False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", use_the_gpu)
    with pytest.raises(RuntimeError, match="the GPU was used"):
        clip()
    patches.clip_on_the_gradients_device()
    assert clip() == pytest.approx(expected, rel=1e-3) and expected[0] == 5


def test_fairseq_starts_up_any_gpu_that_it_sees_to_set_a_seed(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state", use_the_gpu)
    with pytest.raises(RuntimeError, match="the GPU was used"):
        utils.set_torch_seed(1)
    patches.seed_without_gpus()
    before = torch.get_rng_state()
    with utils.set_torch_seed(1):
        torch.rand(1)
    assert torch.equal(torch.get_rng_state(), before)


def test_fairseq_lets_any_first_score_and_an_equal_one_become_the_best(tmp_path):
    def becomes_best(score):
        saved = []
        trainer = SimpleNamespace(
            data_parallel_rank=0,
            should_save_checkpoint_on_current_rank=True,
            checkpoint_suffix="",
            task=None,
            consolidate_optimizer=lambda: None,
            get_num_updates=lambda: 1,
            save_checkpoint=lambda path, state: saved.append(Path(path).name),
        )
        epochs = SimpleNamespace(epoch=1, end_of_epoch=lambda: False, state_dict=dict)
        cfg = CheckpointConfig(save_dir=str(tmp_path), maximize_best_checkpoint_metric=True, no_last_checkpoints=True)
        checkpoint_utils.save_checkpoint(cfg, trainer, epochs, score)
        return saved == ["checkpoint_best.pt"]

    assert becomes_best(0.0) and becomes_best(0.0)
    patches.set_score_to_beat(10.0)
    assert not becomes_best(10.0) and becomes_best(10.01)
