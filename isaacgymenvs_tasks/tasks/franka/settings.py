"""The Franka tasks' keys under `task.env`. Their files in cfg/task explain each."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

from isaacgymenvs_tasks.tasks.settings import TaskSettings


@dataclass
class FrankaSettings(TaskSettings):
    clipObservations: float
    startPositionNoise: float
    startRotationNoise: float
    frankaDofNoise: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("clipObservations", self.clipObservations > 0, "above 0")
        self.require(
            "startPositionNoise",
            0.125 <= self.startPositionNoise <= 0.35,
            "from 0.125, to keep the cubes apart, to 0.35, to keep them off the pedestal",
        )
        for key in ("startRotationNoise", "frankaDofNoise"):
            self.require(key, 0 <= getattr(self, key) < inf, "0 or more")
        self.require("substeps", self.substeps >= 2, "at least 2, or the contacts become too soft")


@dataclass
class StackSettings(FrankaSettings):
    distRewardScale: float
    liftRewardScale: float
    alignRewardScale: float
    stackRewardScale: float


@dataclass
class PushSettings(FrankaSettings):
    goalTolerance: float
    closenessRewardScale: float
    goalRewardScale: float
    failurePenaltyScale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("goalTolerance", self.goalTolerance > 0, "above 0")
