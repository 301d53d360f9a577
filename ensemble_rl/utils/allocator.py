"""Configures the C allocator to keep freed memory mapped."""

from __future__ import annotations

import ctypes
import platform

# The `mallopt` parameters in glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def disable_heap_trimming() -> None:
    """Stop glibc from returning large freed blocks to the kernel, for the whole process.

    Otherwise every forward pass would page-fault on the memory of its activations.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
