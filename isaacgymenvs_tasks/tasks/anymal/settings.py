"""Anymal's keys under `task.env`. cfg/task/Anymal.yaml explains each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import List

from isaacgymenvs_tasks.tasks.settings import TaskSettings


@dataclass
class CommandRanges:
    linear_x: List[float]
    linear_y: List[float]
    yaw: List[float]


@dataclass
class AnymalSettings(TaskSettings):
    clipObservations: float
    actionScale: float
    randomCommandVelocityRanges: CommandRanges
    linearVelocityXYRewardScale: float
    angularVelocityZRewardScale: float
    torqueRewardScale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("clipObservations", "actionScale"):
            self.require(key, getattr(self, key) > 0, "above 0")
        self.require("substeps", self.substeps >= 2, "at least 2, or the knees chatter")
        for key, bounds in vars(self.randomCommandVelocityRanges).items():
            is_valid = len(bounds) == 2 and bounds[0] <= bounds[1]
            self.require(f"randomCommandVelocityRanges.{key}", is_valid, "[low, high]")
