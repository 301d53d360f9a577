"""The hands' keys under `task.env`. cfg/task/base/Hand.yaml explains each."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, isfinite
from typing import ClassVar

from isaacgymenvs_tasks.tasks.settings import ManipulationSettings


@dataclass
class HandSettings(ManipulationSettings):
    min_substeps: ClassVar[int] = 2

    clipObservations: float
    resetPositionNoise: float
    resetDofPosRandomInterval: float
    successTolerance: float
    fallDistance: float
    distRewardScale: float
    rotRewardScale: float
    rotEps: float
    actionPenaltyScale: float
    reachGoalBonus: float

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("clipObservations", "successTolerance", "fallDistance", "rotEps"):
            self.require(key, getattr(self, key) > 0, "above 0")
        for key in ("distRewardScale", "rotRewardScale", "actionPenaltyScale", "reachGoalBonus"):
            self.require(key, isfinite(getattr(self, key)), "finite")
        self.require("resetPositionNoise", 0 <= self.resetPositionNoise < inf, "0 or more")
        fraction = self.resetDofPosRandomInterval
        self.require("resetDofPosRandomInterval", 0 <= fraction <= 1, "from 0 to 1")
        valid = f"at least {self.min_substeps}, which is 120 physics steps per second"
        self.require("substeps", self.substeps >= self.min_substeps, valid)


@dataclass
class AllegroHandSettings(HandSettings):
    min_substeps: ClassVar[int] = 4
