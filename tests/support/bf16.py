"""Emulates bf16 matrix units on a CPU that has none, where torch's own fallback takes minutes."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ensemble_rl.models.matmul import resolve_precision


class _Float32AccumulationMode(TorchDispatchMode):
    """Multiplies as the hardware does: bf16 operands, an fp32 accumulator, and one rounding."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.mm.default and args[0].dtype == torch.bfloat16:
            return function(*(operand.float() for operand in args)).bfloat16()
        return function(*args, **(kwargs or {}))


def emulate_bf16_if_needed(precision):
    """Return a context manager in which matrix multiplications at `precision` are fast."""
    has_bf16_units = resolve_precision("auto", torch.device("cpu")) == "bf16"
    if precision == "bf16" and not has_bf16_units:
        return _Float32AccumulationMode()
    return nullcontext()
