"""Replays torch code from CUDA graphs, so that many small kernels need one launch."""

from __future__ import annotations

import sys
import warnings
from contextlib import contextmanager
from typing import Any, Callable, Iterator, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ensemble_rl.utils.compilation import describe_error, report_fallback

CallableT = TypeVar("CallableT", bound=Callable[..., Any])

WARM_UP_CALLS = 2  # Libraries allocate and compile during these calls, which capture forbids.


@contextmanager
def _raise_on_host_sync() -> Iterator[None]:
    """Reject a synchronizing call before it reaches the driver and invalidates the capture."""
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class CudaGraphs:
    """A set of graphs that share a memory pool, and must therefore run in a fixed order.

    A replay runs no Python, so a function must not rebind the objects that `get_python_state`
    returns. If it does so during the warm-up, nothing is captured. If a capture fails, the function
    is called again, and from then on all functions run eagerly.
    """

    def __init__(
        self,
        device: torch.device,
        generator: torch.Generator | None = None,
        get_python_state: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self._device = device
        self._generator = generator
        self._get_python_state = get_python_state
        self._pool: Any = None
        # The allocator keeps a pointer to a graph whose capture was aborted.
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._is_replayable = True

    @property
    def is_replaying(self) -> bool:
        """Whether functions are captured on this device, and none has had to fall back to eager."""
        return can_capture(self._device) and self._is_replayable

    def wrap(self, function: CallableT) -> CallableT:
        """Return a version of `function` that is captured after a warm-up, and then replayed.

        Its arguments must be tensors of fixed shapes. Later calls do not overwrite its results.
        """
        call_count = 0
        inputs: tuple[Tensor, ...] = ()
        outputs = None
        replay = None

        def run(*tensors: Tensor) -> Any:
            nonlocal call_count, inputs, outputs, replay
            call_count += 1
            if call_count <= WARM_UP_CALLS or not self._is_replayable:
                return self._run_eagerly(function, tensors)
            if replay is None:
                inputs = tuple(tensor.clone() for tensor in tensors)
                try:
                    outputs, replay = self._capture(lambda: function(*inputs))
                except Exception as error:
                    result = function(*tensors)  # This raises any error unrelated to capture.
                    self._is_replayable = False
                    report_fallback(f"CUDA graph capture ended with {describe_error(error)}")
                    return result
            else:
                for static_input, tensor in zip(inputs, tensors):
                    Tensor.copy_(static_input, tensor)
                replay()
            return tree_map_only(Tensor, Tensor.clone, outputs)

        return cast(CallableT, run) if can_capture(self._device) else function

    def _run_eagerly(self, function: Callable[..., Any], tensors: tuple[Tensor, ...]) -> Any:
        """Run `function` eagerly, and disable capture if it rebinds any Python state."""
        before = self._get_python_state()
        outputs = function(*tensors)
        after = self._get_python_state()
        rebound = [name for name in after if after[name] is not before.get(name)]
        if rebound and self._is_replayable:
            self._is_replayable = False
            print(f"note: a step rebinds {rebound[0]}, so it runs without graphs.", file=sys.stderr)
        return outputs

    def _capture(self, function: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        """Run `function` once. Return its outputs, and a replay function that overwrites them."""
        try:
            outputs, graph = self._record(function, self._pool)
        except Exception:
            # An aborted capture leaves the generators in capture mode, until another one completes.
            self._record(lambda: torch.zeros(1, device=self._device), None)
            raise
        self._pool = graph.pool()
        graph.replay()
        return outputs, graph.replay

    def _record(self, function: Callable[[], Any], pool: Any) -> tuple[Any, torch.cuda.CUDAGraph]:
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream(self._device)
        self._graphs.append(graph)
        if self._generator:
            graph.register_generator_state(self._generator)
        # `cuda.graph` does not restore the stream if the capture fails. The mode is thread_local
        # because other threads, such as NCCL's, keep using the GPU during the capture.
        with torch.cuda.device(self._device), torch.cuda.stream(
            torch.cuda.current_stream()
        ), torch.cuda.graph(graph, pool, stream, "thread_local"), _raise_on_host_sync():
            return function(), graph
