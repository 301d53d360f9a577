"""The size of a CPU simulator's thread pool."""

import os


def get_thread_count() -> int:
    """Return SIM_NUM_THREADS, or 0 if it is not set, which selects one thread per CPU."""
    value = os.environ.get("SIM_NUM_THREADS") or "0"
    if not value.isdecimal():
        raise ValueError(f"SIM_NUM_THREADS is '{value}'; it must be a non-negative integer.")
    return int(value)
