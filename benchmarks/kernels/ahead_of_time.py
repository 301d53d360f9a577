"""Compiles the Triton kernels that Inductor has generated to machine code."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from torch._inductor.codecache import PyCodeCache

from ensemble_rl.utils.compilation import describe_error


class CompilationResult(NamedTuple):
    kernel_count: int
    binary_count: int
    """A kernel has one binary for each configuration that its first launch would time."""
    cpu_seconds: float
    errors: list[str]


def compile_kernels(names_by_source: Mapping[str, str]) -> CompilationResult:
    """Compile each kernel for the device in its metadata. Call this inside `FakeGpu.install`."""
    start_seconds = get_cpu_seconds()
    binary_count = 0
    errors = []
    for source, name in names_by_source.items():
        try:
            kernel = getattr(PyCodeCache.load(source), name)
            for configuration in kernel.configs:
                kernel._precompile_config(configuration)
                binary_count += 1
        except Exception as error:
            errors.append(f"{name}: {describe_error(error)}")
    cpu_seconds = get_cpu_seconds() - start_seconds
    return CompilationResult(len(names_by_source), binary_count, cpu_seconds, errors)


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its finished children, such as `ptxas`."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
