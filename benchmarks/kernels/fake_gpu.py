"""Runs Inductor's CUDA code generation without a driver, for code that runs on meta tensors.

The generated Python code does run. Only its allocations and its kernel launches are replaced.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
from torch import Tensor
from torch._dynamo.device_interface import CudaInterface
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder
from torch._inductor.utils import fresh_cache
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only
from triton.backends.compiler import GPUTarget

from benchmarks.kernels.counting import Launch, LaunchCounter
from ensemble_rl.utils.compilation import compile_graph

# Autograd needs a driver for fake CUDA tensors, and none for meta tensors.
DEVICE = torch.device("meta")
_CUDA_DEVICE = torch.device("cuda:0")
# Inductor splits reductions by the number of multiprocessors. These are the A100's and the H100's.
MULTIPROCESSOR_COUNTS = {80: 108, 90: 132}
_ALIGNMENT_BYTES = 16


class FakeGpu:
    """A card of compute capability `architecture` / 10."""

    def __init__(self, architecture: int) -> None:
        self.architecture = architecture
        self.counter = LaunchCounter()
        self.kernel_sources: dict[str, str] = {}
        """The name of each generated Triton kernel, by its source code."""

    @contextmanager
    def install(self) -> Iterator[None]:
        """Replace the driver, and give Inductor and Triton empty temporary caches.

        Call this once in a process: module-level functions keep the kernels that they compile.
        """
        with ExitStack() as stack:
            stack.enter_context(fresh_cache())
            # `benchmark_kernel` adds Inductor's estimate of the bytes to each kernel's metadata.
            stack.enter_context(inductor_config.patch(benchmark_kernel=True, fx_graph_cache=False))
            library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
            library.impl("_fused_adam_.tensor_lr", _build_constant_function(None), "Meta")
            for patch in self._build_patches():
                stack.enter_context(patch)
            yield

    def _build_patches(self) -> list[Any]:
        properties = SimpleNamespace(
            name=f"sm_{self.architecture}",
            gcnArchName="",
            major=self.architecture // 10,
            minor=self.architecture % 10,
            multi_processor_count=MULTIPROCESSOR_COUNTS[self.architecture],
            regs_per_multiprocessor=2**16,
            max_threads_per_multi_processor=2048,
            max_threads_per_block=1024,
            warp_size=32,
            total_memory=80 * 2**30,
            L2_cache_size=40 * 2**20,
            shared_memory_per_multiprocessor=164 * 2**10,
            shared_memory_per_block_optin=163 * 2**10,
        )
        target = GPUTarget("cuda", self.architecture, properties.warp_size)
        results = {
            "torch.cuda.get_device_properties": properties,
            "torch.cuda.get_device_capability": (properties.major, properties.minor),
            "torch.cuda.current_device": 0,
            "torch.cuda.set_device": None,
            "torch.cuda._DeviceGuard": nullcontext(),
            "torch._C._cuda_getCurrentRawStream": 0,
            "torch._inductor.graph.print": None,  # `benchmark_kernel` prints each module's path.
            "torch._inductor.scheduler.has_triton": True,
            "torch._inductor.runtime.triton_helpers.set_driver_to_gpu": None,
        }
        replacements = {
            **{name: _build_constant_function(result) for name, result in results.items()},
            "torch._C._dynamo.guards._empty_strided_cuda": _allocate_tensor,
            "torch._C._dynamo.guards._reinterpret_tensor": _reinterpret_tensor,
            "torch._C._dynamo.guards.copy_if_misaligned": _copy_if_misaligned,
            "torch._inductor.async_compile.AsyncCompile.triton": self._define_kernel,
            "ensemble_rl.utils.compilation.compile_graph": _compile_for_cuda,
        }
        get_properties = staticmethod(_build_constant_function(properties))
        driver = SimpleNamespace(get_current_target=_build_constant_function(target))
        return [
            *(mock.patch(name, value, create=True) for name, value in replacements.items()),
            mock.patch.object(CudaInterface, "is_bf16_supported", _build_constant_function(True)),
            mock.patch.object(CudaInterface, "get_device_properties", get_properties),
            mock.patch.object(CudaInterface.Worker, "get_device_properties", get_properties),
            _patch_folder_method("__init__"),
            _patch_folder_method("run"),
            mock.patch.object(triton.runtime.driver, "_active", driver),
        ]

    def _define_kernel(self, name: str, source: str, device_str: str) -> SimpleNamespace:
        self.kernel_sources[source] = name
        # For a kernel with symbolic sizes, the estimate is for the sizes that it was compiled at.
        (gigabytes,) = re.findall(r"'kernel_num_gb': ([^,}]+)", source)
        launch = Launch(name, round(float(gigabytes) * 1e9))
        return SimpleNamespace(run=lambda *_, **__: self.counter.launches.append(launch))


class _CpuRedirection(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (args, kwargs))
        return function(*args, **(kwargs or {}))


def _patch_folder_method(name: str) -> Any:
    """Make constant folding, which computes with real tensors of one element, use the CPU."""
    method = getattr(UniformValueConstantFolder, name)

    def call_on_cpu(*args: Any, **kwargs: Any) -> Any:
        with _CpuRedirection():
            return method(*args, **kwargs)

    return mock.patch.object(UniformValueConstantFolder, name, call_on_cpu)


def _build_constant_function(result: object) -> Callable[..., Any]:
    return lambda *_, **__: result


def _compile_for_cuda(graph: GraphModule, inputs: Sequence[Any], **options: object) -> Any:
    """Call `compile_graph` with CUDA in place of the meta device."""
    for node in graph.graph.nodes:
        if node.kwargs.get("device") == DEVICE:
            node.update_kwarg("device", _CUDA_DEVICE)
    graph.recompile()
    # Dynamo's example values have the symbolic sizes, which its `inputs` lack.
    pairs = zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True)
    examples = [node.meta.get("example_value", value) for node, value in pairs]
    fake_mode = TracingContext.get().fake_mode
    assert fake_mode is not None
    with _disable_current_modes():
        with fake_mode:
            cuda_inputs = [_create_cuda_input(example) for example in examples]
        return compile_graph(graph, cuda_inputs, **options)


def _create_cuda_input(example: Any) -> Any:
    if not (isinstance(example, Tensor) and example.device == DEVICE):
        return example
    return _allocate_tensor(example.shape, example.stride(), example.dtype, _CUDA_DEVICE)


def _allocate_tensor(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device = DEVICE
) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _reinterpret_tensor(
    tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0
) -> Tensor:
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


def _copy_if_misaligned(tensor: Tensor) -> Tensor:
    is_aligned = tensor.storage_offset() * tensor.itemsize % _ALIGNMENT_BYTES == 0
    return tensor if is_aligned else tensor.clone()
