"""The one place that chooses a matrix product, by the processor, the precision and the shape.

The choice follows from the processor's features and is never timed, so a run repeats to the last bit. The plain
product, `F.linear`, serves wherever nothing better is known.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from platform import machine
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_PACKED_WIDTH = 512  # in narrower models, a call to oneDNN costs what its product saves
MIN_INT8_WEIGHTS = 2**16  # in a smaller product, rounding the input costs what int8 saves
FEW_ROWS = 384  # up to here, most of a plain product's time goes into rearranging its weight
MANY_ROWS = 128  # from here, any product repays a call to oneDNN
ROUNDING_ZERO = torch.tensor(128.5)  # the int8 level of zero, and a half that makes truncation round


@dataclass(frozen=True, kw_only=True)
class Processor:
    """What a CPU offers to a matrix product."""

    onednn: bool = False  # PyTorch has this library's x86 kernels
    fbgemm: bool = False  # and this one's, with the quantized tensors that it needs
    slow_blas: bool = False  # the plain product leaves AVX-512 unused, as Intel's library does on AMD's processors
    vnni: bool = False  # int8 products are added up in 32 bits
    bf16: bool = False

    @classmethod
    def detect(cls) -> "Processor":
        """Read the features that Linux lists. Elsewhere, none is assumed."""
        features: set[str] = set()
        with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as listing:
            features = set(listing.read(2**13).split())
        onednn = machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
        return cls(
            onednn=onednn,
            fbgemm="fbgemm" in torch.backends.quantized.supported_engines and hasattr(torch, "quantize_per_channel"),
            slow_blas=onednn and {"AuthenticAMD", "avx512f"} <= features,
            vnni=bool(features & {"avx512_vnni", "avx_vnni"}),
            bf16=bool(features & {"avx512_bf16", "amx_bf16", "bf16"}),
        )


PROCESSOR = Processor.detect()


def with_round_rows(x: Tensor) -> Tensor:
    """Add a few rows of zeros to many rows (M, D), because oneDNN builds a kernel for each new shape."""
    step = 2 ** len(x).bit_length() // 32 if len(x) >= MANY_ROWS else 1  # at most a sixteenth more
    spare = -len(x) % step
    return F.pad(x, (0, 0, 0, spare)) if spare else x


# Training

_bf16_on_cpu = False


def has_bf16(device: torch.device) -> bool:
    """Say whether a device multiplies in bf16 itself. Any other emulates that, many times slower than fp32."""
    return torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else PROCESSOR.bf16


@contextmanager
def bf16_products(device: torch.device) -> Iterator[None]:
    """Multiply in bf16 within this block. On a CPU all else stays in fp32, where it is faster."""
    global _bf16_on_cpu
    before, _bf16_on_cpu = _bf16_on_cpu, device.type == "cpu"
    try:
        with torch.autocast("cuda", torch.bfloat16) if device.type == "cuda" else nullcontext():
            yield
    finally:
        _bf16_on_cpu = before


def in_product_precision(states: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Cast a product's two sides to the precision in force, for a function whose backward pass runs outside it."""
    if torch.is_autocast_enabled(states.device.type):
        dtype = torch.get_autocast_dtype(states.device.type)
    elif _bf16_on_cpu and states.is_cpu:
        dtype = torch.bfloat16
    else:
        return states, weight
    return states.to(dtype), weight.to(dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, gradients included, for a weight that may have changed since the last call."""
    if _bf16_on_cpu and _are_cpu_rows(x):
        narrow_bias = None if bias is None else bias.bfloat16()
        return F.linear(with_round_rows(x.bfloat16()), weight.bfloat16(), narrow_bias)[: len(x)].float()
    return linear_as_given(x, weight, bias)


def linear_as_given(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `linear` in the precision of its arguments."""
    if PROCESSOR.slow_blas and _are_cpu_rows(x) and len(x) >= MANY_ROWS:
        product = torch._C._nn.mkldnn_linear(with_round_rows(x).to_mkldnn(), weight.contiguous(), bias)
        return product.to_dense()[: len(x)]
    return F.linear(x, weight, bias)


def _are_cpu_rows(x: Tensor) -> bool:
    return x.is_cpu and x.dim() == 2 and x.dtype == torch.float32


def add_weight_gradient(total: Tensor, to_outputs: Tensor, inputs: Tensor) -> None:
    """Add `to_outputs.T @ inputs` to a weight's gradient, in place. (out, in), (M, out), (M, in)."""
    if PROCESSOR.slow_blas and _are_cpu_rows(total):
        total += linear(with_round_rows(to_outputs).T.contiguous(), with_round_rows(inputs).T)
    else:
        total.addmm_(to_outputs.T, inputs)


# Decoding


class Projection(nn.Module):
    """The plain product with a weight that will not change."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach(), None if bias is None else bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return linear_as_given(x, self.weight, self.bias)


class PackedProjection(Projection):
    """A product whose weight is rearranged once, where the plain product does that on every call."""

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, 128)

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > FEW_ROWS and not PROCESSOR.slow_blas:
            return F.linear(x, self.weight, self.bias)
        rows = with_round_rows(x) if len(x) > FEW_ROWS else x
        return torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.bias, "none", [], "")[: len(x)]


class Int8Projection(Projection):
    """oneDNN's int8 product. Each weight row and each input row has its own scale, so no sentence affects another."""

    @cached_property
    def packed(self) -> tuple[Tensor, Tensor, Tensor]:
        levels, scales = int8_weight(self.weight, portable=False)
        return torch.ops.onednn.qlinear_prepack(levels, None), scales, torch.zeros_like(scales, dtype=torch.long)

    def forward(self, x: Tensor) -> Tensor:
        work = x.abs()
        steps = work.amax(1, keepdim=True).clamp_(min=1e-12).div_(127)
        levels = torch.addcdiv(ROUNDING_ZERO, x, steps, out=work).to(torch.uint8)
        rows = with_round_rows(levels) if len(x) > FEW_ROWS else levels
        y = torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 128, *self.packed, None, 1.0, 0, torch.float32, "none", [], ""
        )
        y = y[: len(x)]
        return y.mul_(steps) if self.bias is None else torch.addcmul(self.bias, y, steps, out=y)


class FbgemmProjection(Projection):
    """The same product from FBGEMM. Without VNNI, it is much the quicker one on few rows.

    Only a quantized tensor can be packed for it. Those are marked for removal, and `Int8Projection` will then serve.
    """

    @cached_property
    def packed(self) -> Any:
        levels, scales = int8_weight(self.weight, portable=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            rounded, zeros = levels * scales[:, None], torch.zeros_like(scales, dtype=torch.long)
            quantized = torch.quantize_per_channel(rounded, scales, zeros, 0, torch.qint8)
        engine, torch.backends.quantized.engine = torch.backends.quantized.engine, "fbgemm"
        packed = torch.ops.quantized.linear_prepack(quantized, None)
        torch.backends.quantized.engine = engine
        return packed

    def forward(self, x: Tensor) -> Tensor:
        scaled = x.abs()
        largest = scaled.amax(1, keepdim=True).clamp_(min=1e-12)
        torch.div(x, largest, out=scaled)
        y = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(scaled, 1 / 127, 128, self.packed)
        return y.mul_(largest) if self.bias is None else torch.addcmul(self.bias, y, largest, out=y)


def int8_weight(weight: Tensor, *, portable: bool) -> tuple[Tensor, Tensor]:
    """Round a weight (out, in) to int8 levels, and give each row's step between them (out,).

    Without VNNI, a processor adds pairs of products in 16 bits, and weights of 8 bits would overflow. So they get 7
    there, and in a `portable` graph, which may run anywhere.
    """
    highest = 127 if PROCESSOR.vnni and not portable else 63
    scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_(min=1e-12) / highest
    levels = torch.empty_like(weight, dtype=torch.int8)
    for part, rows, steps in zip(*(table.split(256) for table in (levels, weight, scales[:, None])), strict=True):
        part.copy_((rows / steps).round_())  # a few rows at a time stay in the cache
    return levels, scales


def repays_int8(weight: Tensor) -> bool:
    """Say whether a product with this weight is quicker in int8."""
    return weight.numel() >= MIN_INT8_WEIGHTS


def choose_projection(table: Tensor, *, low_precision: bool) -> type[Projection]:
    """Choose the product for decoding in PyTorch, with a network whose embeddings are `table` (V, D)."""
    width = table.size(1)
    if not (PROCESSOR.onednn and table.is_cpu and table.dtype == torch.float32):
        return Projection
    if low_precision and width * width >= MIN_INT8_WEIGHTS:
        return FbgemmProjection if PROCESSOR.fbgemm and not PROCESSOR.vnni else Int8Projection
    return PackedProjection if width >= MIN_PACKED_WIDTH else Projection
