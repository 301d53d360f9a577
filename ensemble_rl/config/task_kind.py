"""The kinds of task, each of which has its own simulators and its own `task` section."""

from __future__ import annotations

from enum import Enum, auto
from typing import Container


class TaskKind(Enum):
    MUJOCO = auto()
    """A subclass of `Task`, on sim=mujoco or sim=warp."""
    ISAAC_GYM = auto()
    """A task of isaacgymenvs, on sim=isaacgym."""
    GYMNASIUM = auto()
    """A Gymnasium environment, on sim=gymnasium or sim=envpool."""


def get_task_kind(task: Container[str]) -> TaskKind:
    """Derive the kind from the keys of a `task` section, so that checkpoints need not store it."""
    if "original" in task:
        return TaskKind.ISAAC_GYM
    return TaskKind.GYMNASIUM if "id" in task else TaskKind.MUJOCO
