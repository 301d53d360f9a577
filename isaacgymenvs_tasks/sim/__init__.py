"""A common tensor interface to MuJoCo's CPU and GPU engines."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from isaacgymenvs_tasks.sim.base import Simulator

_CLASS_NAMES = {"mujoco": "MujocoSimulator", "warp": "WarpSimulator"}


def load_simulator_class(name: str) -> type[Simulator]:
    """Import the backend `name` on demand, because Warp is optional and slow to import."""
    return getattr(import_module(f"{__name__}.{name}_simulator"), _CLASS_NAMES[name])
