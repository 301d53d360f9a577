"""Isolates measurements from one another's imports, caches and peak memory."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor


def run_in_new_process[*Args, Result](
    function: Callable[[*Args], Result], *arguments: *Args
) -> Result:
    """Call `function` in a newly spawned interpreter, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
