"""The humanoids' keys under `task.env`. cfg/task/{Humanoid,DMCHumanoidRun}.yaml explain each."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, isfinite

from isaacgymenvs_tasks.tasks.settings import TaskSettings

INITIAL_HEIGHT = 1.34


@dataclass
class HumanoidSettings(TaskSettings):
    powerScale: float
    terminationHeight: float
    headingWeight: float
    upWeight: float
    actionsCost: float
    energyCost: float
    jointsAtLimitCost: float
    deathCost: float
    dofVelocityScale: float
    angularVelocityScale: float
    contactForceScale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("powerScale", "dofVelocityScale", "angularVelocityScale", "contactForceScale"):
            self.require(key, 0 <= getattr(self, key) < inf, "0 or more")
        costs = ("actionsCost", "energyCost", "jointsAtLimitCost", "deathCost")
        for key in ("headingWeight", "upWeight", *costs):
            self.require(key, isfinite(getattr(self, key)), "a finite number")
        is_valid = self.terminationHeight < INITIAL_HEIGHT
        self.require("terminationHeight", is_valid, f"below the initial height, {INITIAL_HEIGHT}")


@dataclass
class DMCHumanoidSettings(TaskSettings):
    runSpeed: float
    startPoses: int

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("runSpeed", "startPoses"):
            self.require(key, 0 < getattr(self, key) < inf, "above 0")
