"""Compiles with TorchInductor. After a failure or a stop signal, the run continues eagerly."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, Callable, Hashable, Iterator, Sequence, TypeVar

import torch
from torch import Tensor

from ensemble_rl.utils.processes import StopSignal, raise_on_stop_signal

Result = TypeVar("Result")

# torch 2.4 has no `torch.compiler.is_exporting`, and export does not run on that version.
is_exporting: Callable[[], bool] = getattr(torch.compiler, "is_exporting", lambda: False)
"""Return whether `torch.export` is tracing, which requires standard operators and no branch on
the batch size."""

_TOLERANCE = 0.02

_is_enabled = True


def is_compiler_enabled() -> bool:
    return _is_enabled


def enable_compiler() -> None:
    """Clear the fallback of an earlier run in this process. Call it at the start of a run."""
    global _is_enabled
    _is_enabled = True


@contextmanager
def disable_compiler() -> Iterator[None]:
    """Run compiled functions eagerly within the block."""
    global _is_enabled
    was_enabled = _is_enabled
    _is_enabled = False
    try:
        yield
    finally:
        _is_enabled = was_enabled


def fall_back_to_eager(cause: str) -> None:
    """Disable the compiler for the rest of the run, and say why."""
    global _is_enabled
    _is_enabled = False
    report_fallback(cause)


def run_with_fallback(compiled: Callable[[], Result], eager: Callable[[], Result]) -> Result:
    """Return `compiled()`, which must have no side effects, or `eager()` if that raises.

    One failure disables the compiler for the rest of the run: its cause is usually the toolchain.
    """
    if not _is_enabled:
        return eager()
    try:
        return compiled()
    except (Exception, StopSignal) as error:
        result = eager()  # An error that the compiler did not cause is raised again here.
        if _is_enabled:
            fall_back_to_eager(f"compilation ended with {describe_error(error)}")
        return result


def compile_graph(
    graph: torch.fx.GraphModule, inputs: Sequence[Tensor], **options: object
) -> Callable[..., Any]:
    """Compile `graph` for the example `inputs`, with the TorchInductor settings in `options`.

    A stop signal raises `StopSignal`. This calls the private `torch._inductor.compile`, because
    the public `torch.compile` checks its guards on every call.
    """
    with raise_on_stop_signal():
        # Jobs in a worker pool cannot be canceled, and the process would wait for them at exit.
        options["compile_threads"] = 1
        return import_module("torch._inductor").compile(graph, inputs, options)


def compile_function(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a function of tensors for any batch size. No gradient flows through it."""

    def run_function(*tensors: Tensor) -> Result:
        # Without `detach`, torch would recompile for a view, and for each shape of the view's base.
        inputs = [tensor.detach() for tensor in tensors]
        return run_with_fallback(
            lambda: _get_compiled_function(function)(*inputs), partial(function, *inputs)
        )

    return run_function


def check_first_calls(
    compiled: Callable[..., Any], eager: Callable[..., Any]
) -> Callable[..., Any]:
    """Return a function that calls `compiled`, once it has matched `eager` for that layout.

    Both take tensors, which they may write to, and return a tuple of tensors.
    """
    checked_layouts = set()

    def run_on_copies(function: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Tensor]:
        copies = [each.new_empty_strided(each.shape, each.stride()).copy_(each) for each in tensors]
        return [*function(*copies), *copies]

    def run_checked(*tensors: Tensor) -> Any:
        if _is_enabled and get_layout(tensors) not in checked_layouts:
            pairs = zip(run_on_copies(compiled, tensors), run_on_copies(eager, tensors))
            if all(_is_close(*pair) for pair in pairs):
                checked_layouts.add(get_layout(tensors))
            else:
                fall_back_to_eager("a compiled kernel does not reproduce the eager result")
        return compiled(*tensors) if _is_enabled else eager(*tensors)

    return run_checked


def get_layout(tensors: Sequence[Tensor]) -> Hashable:
    return tuple((each.shape, each.stride(), each.dtype, each.device) for each in tensors)


def describe_error(error: BaseException) -> str:
    # `torch.compile` wraps the error of its backend in one whose first line names no cause.
    cause = getattr(error, "inner_exception", error)
    return ": ".join([type(cause).__name__, *str(cause).strip().splitlines()[:1]])[:200]


def report_fallback(cause: str) -> None:
    print(f"note: {cause}; continuing eagerly.", file=sys.stderr)


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    """Compare to a few units of bf16 at the tensor's scale. Equal non-finite values match."""
    scale = expected.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(actual, expected, 0, _TOLERANCE * scale, equal_nan=True)


@lru_cache(maxsize=None)
def _get_compiled_function(function: Callable[..., Result]) -> Callable[..., Result]:
    return torch.compile(function, backend=lambda *arguments: compile_graph(*arguments))
