"""Traces a function of tensors into one graph, for loops that are bound by call overhead."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence

from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from ensemble_rl.utils.compilation import run_with_fallback
from ensemble_rl.utils.tracing import compile_traced


class TracedFunction:
    """`function(*batched, *shared)`, traced once per set of shapes, including its gradients.

    `torch.compile` checks its guards on every call, which adds a tenth to a step of CAPO. So the
    traced graph goes directly to its back end. Any other value that `function` reads is a constant.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], compiled: bool) -> None:
        self._function = function
        self._compiled = compiled
        self._graphs: dict[Any, Callable[..., Any]] = {}

    def map(self, batched: Sequence[Tensor], *shared: Any) -> Iterator[Sequence[Tensor]]:
        """Call the function once per row of `batched`. `shared` may nest tensors in tuples."""
        shared_tensors, structure = tree_flatten(shared)
        example_inputs = [*(tensor[0] for tensor in batched), *shared_tensors]

        def call_flat(*inputs: Tensor) -> list[Tensor]:
            nested = tree_unflatten(list(inputs[len(batched) :]), structure)
            return list(self._function(*inputs[: len(batched)], *nested))

        layout = tuple((tensor.shape, tensor.stride()) for tensor in example_inputs)
        if layout not in self._graphs:
            self._graphs[layout] = self._trace(call_flat, example_inputs)
        graph = self._graphs[layout]
        return (graph(*row, *shared_tensors) for row in zip(*batched))

    def _trace(self, function: Callable[..., Any], inputs: list[Tensor]) -> Callable[..., Any]:
        # Tracing runs the function, which may write to its inputs.
        graph: Callable[..., Any] = make_fx(function)(*(tensor.clone() for tensor in inputs))
        if not self._compiled:
            return graph
        return run_with_fallback(lambda: _compile(graph, inputs), lambda: graph)


def _compile(graph: Any, inputs: list[Tensor]) -> Callable[..., Any]:
    compiled = compile_traced(graph, inputs)
    compiled(*(tensor.clone() for tensor in inputs))  # A kernel can also fail at its first launch.
    return compiled
