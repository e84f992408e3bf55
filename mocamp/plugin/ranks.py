"""Defaults that make fairseq's own data parallelism work as it is usually launched, and work shared by its ranks."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from mocamp.settings import check_range

# With each flag, the values that leave every rank a whole and equal copy of the weights and the optimizer.
WHOLE_COPIES: dict[str, tuple[Any, ...]] = {
    "model_parallel_size": (1,),
    "pipeline_model_parallel": (False,),
    "zero_sharding": ("none",),
    "use_bmuf": (False,),
    "tpu": (False,),
    "bf16": (False,),  # it switches fairseq to TPUs
    "memory_efficient_bf16": (False,),
    "cpu_offload": (False,),
}


def rank_defaults(args: Namespace) -> dict[str, Any]:
    """Choose the flags that let several workers train together, on CPUs and under torchrun too."""
    # fairseq would broadcast the checkpoint as objects that torch's safe loader refuses.
    chosen: dict[str, Any] = {"load_checkpoint_on_all_dp_ranks": True}
    if args.cpu or not torch.cuda.is_available():
        chosen.update(distributed_backend="gloo", ddp_backend="legacy_ddp")  # the others need GPUs
        chosen["fp16_no_flatten_grads"] = True  # fairseq flattens only on a GPU
    if args.cpu:
        chosen["data_buffer_size"] = 0  # the buffer's thread would start up any GPU that it sees
    if "TORCHELASTIC_RUN_ID" in os.environ:
        # Left to itself, fairseq takes torchrun's workers for independent runs when each sees one device or none.
        chosen.update(
            distributed_init_method="env://",
            distributed_no_spawn=True,
            distributed_world_size=int(os.environ["WORLD_SIZE"]),
            distributed_rank=int(os.environ["RANK"]),
            device_id=int(os.environ["LOCAL_RANK"]),
        )
    return chosen


def own_share(batches: Sequence[Any]) -> Sequence[Any]:
    """Take this rank's part of some batches that every rank has."""
    if not torch.distributed.is_initialized():
        return batches
    return batches[torch.distributed.get_rank() :: torch.distributed.get_world_size()]


def summed_over_ranks(sums: Mapping[str, float]) -> Mapping[str, float]:
    """Add up the ranks' figures. Every rank must call this, and each gets the same totals."""
    if not torch.distributed.is_initialized():
        return sums
    gathered: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, sums)
    totals = Counter[str]()
    for part in gathered:
        totals.update(part)
    return totals


def hide_gpus() -> None:
    """Keep the workers that a run on CPUs spawns away from the GPUs."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def split_input_by_shard(args: Namespace) -> None:
    """Turn `--num-shards` and `--shard-id` into the ranks' flags, by which `fairseq-generate` splits its input."""
    check_range("--num-shards", args.num_shards, 1, 2**20)
    check_range("--shard-id", args.shard_id, 0, args.num_shards - 1)
    if args.num_shards > 1:
        args.distributed_world_size, args.distributed_rank = args.num_shards, args.shard_id
