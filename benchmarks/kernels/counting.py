"""Counts kernel launches, and the bytes that they read and write, at torch's dispatcher."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_MATRIX_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
_WITHOUT_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_WITHOUT_KERNEL |= {"_unsafe_view", "_local_scalar_dense"}
# These use only the shape of their first argument, or overwrite it.
_FIRST_ARGUMENT_UNREAD = {"copy_", "fill_", "zero_", "zeros_like", "ones_like", "full_like"}
_FIRST_ARGUMENT_UNREAD |= {"new_zeros", "new_ones", "new_full", "index_put_"}
_GATHERS = {"index", "index_select", "gather"}


class Launch(NamedTuple):
    name: str
    byte_count: int
    """The bytes read plus the bytes written, each counted once, as if there were no cache."""

    @property
    def is_matrix_product(self) -> bool:
        return self.name in _MATRIX_PRODUCTS


class LaunchCounter(TorchDispatchMode):
    """Records one launch for each operator that computes something, also inside custom operators.

    This is a lower bound: a few operators, such as large reductions, launch several kernels.
    """

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let `torch.compile` compile. Under other dispatch modes it runs eagerly."""
        return True

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if get_proxy_mode():  # `make_fx` is tracing, so nothing runs.
            return operator(*args, **kwargs)
        if operator.namespace == "ensemble_rl":
            with self:
                return OPDEFS[operator.name()]._init_fn(*args, **kwargs)
        result = operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
        if operator.namespace == "aten" and not is_view and name not in _WITHOUT_KERNEL:
            byte_count = _count_operator_bytes(operator, args, kwargs, result)
            if byte_count:
                self.launches.append(Launch(name, byte_count))
        return result


def _count_operator_bytes(
    operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
) -> int:
    name = operator.overloadpacket.__name__
    schema = operator._schema.arguments
    values = dict(zip((argument.name for argument in schema), args, strict=False), **kwargs)
    read = [values.get(argument.name) for argument in schema if not argument.is_out]
    written = [values.get(argument.name) for argument in schema if argument.is_write] or result
    if name in _FIRST_ARGUMENT_UNREAD:
        read[0] = None
    if name in _GATHERS:
        read[0] = min(read[0], result, key=_count_tensor_bytes)
    if name == "index_put_":
        written = values["values"]
    return _count_tensor_bytes([read, written])


def _count_tensor_bytes(tree: Any) -> int:
    """Return the size of the tensors in `tree`, in which a broadcast dimension counts once."""
    return sum(
        leaf.itemsize * prod(size for axis, size in enumerate(leaf.shape) if leaf.stride(axis))
        for leaf in tree_leaves(tree)
        if isinstance(leaf, Tensor) and leaf.numel()
    )
