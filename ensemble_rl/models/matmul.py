"""Selects the matmul precision, and the fastest matmul kernel for each device and size."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.nn import functional

from ensemble_rl.utils.compilation import is_exporting

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
# Below this many multiplications, oneDNN's setup takes more time than its kernel saves.
_ONEDNN_THRESHOLD = 2**23


def resolve_precision(precision: str, device: torch.device) -> str:
    """Return a key of `DTYPES`.

    `auto` selects bf16 only if `device` supports it natively: emulated bf16 is slower than fp32.
    """
    if precision != "auto":
        return precision
    if device.type == "cuda":
        has_native_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        cpu_info = Path("/proc/cpuinfo")
        has_native_bf16 = cpu_info.exists() and "_bf16" in cpu_info.read_text()
    return "bf16" if has_native_bf16 else "fp32"


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left` [M, K] @ `right` [K, N]. Use `linear` where autograd needs a gradient."""
    if _should_use_onednn(left, right.shape[1]):
        return _run_onednn_linear(left, right.t(), None)
    return torch.mm(left, right)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `functional.linear` [M, N] of `inputs` [M, K], `weight` [N, K] and `bias` [N]."""
    if _should_use_onednn(inputs, len(weight)):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def _should_use_onednn(left: Tensor, column_count: int) -> bool:
    # torch dispatches bf16 to oneDNN, but fp32 to MKL, which runs at half the speed on AMD CPUs.
    return (
        _HAS_ONEDNN
        and left.dtype == torch.float32
        and left.device.type == "cpu"
        and not is_exporting()
        and left.numel() * column_count >= _ONEDNN_THRESHOLD
    )


def _run_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Call torch's private oneDNN operator, which accepts dense tensors and has no derivative."""
    if not weight.t().is_contiguous():
        weight = weight.contiguous()  # oneDNN would run its slow reference kernel on a slice.
    is_traced = isinstance(inputs, FakeTensor)
    return (_call_opaque_onednn if is_traced else _call_onednn)(inputs, weight, bias)


def _call_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


# The compiler accepts oneDNN's operator only with a constant weight.
_call_opaque_onednn = torch.library.custom_op(
    "ensemble_rl::onednn_linear",
    _call_onednn,
    mutates_args=(),
    schema="(Tensor inputs, Tensor weight, Tensor? bias) -> Tensor",
)
_call_opaque_onednn.register_fake(
    lambda inputs, weight, bias: inputs.new_empty(len(inputs), len(weight))
)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _run_onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,) = grad_outputs
        inputs, weight = ctx.saved_tensors
        needs_input_grad, _, needs_bias_grad = ctx.needs_input_grad
        return (
            matmul(grad_output, weight) if needs_input_grad else None,
            matmul(grad_output.t(), inputs),
            grad_output.sum(0) if needs_bias_grad else None,
        )
