"""Seeds, saves and restores the global random generators of Python, NumPy and torch."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import torch


def seed_generators(seed: int) -> None:
    for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
        seed_generator(seed)


def get_rng_states() -> dict[str, Any]:
    """Return the generators' states in types that `torch.load(weights_only=True)` accepts."""
    algorithm, key, *remaining_fields = np.random.get_state()
    states = {
        "python": random.getstate(),
        "numpy": (algorithm, np.asarray(key).tolist(), *remaining_fields),
        "torch": torch.get_rng_state(),
    }
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state()
    return states


def set_rng_states(states: dict[str, Any]) -> None:
    """Restore the result of `get_rng_states`."""
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    if "cuda" in states and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(states["cuda"])
