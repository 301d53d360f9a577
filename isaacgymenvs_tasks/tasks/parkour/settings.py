"""A1Parkour's keys under `task.env`. cfg/task/A1Parkour.yaml explains each."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, isfinite
from typing import List

from isaacgymenvs_tasks.tasks.parkour.tiles import NUM_LEVELS, TILE_GENERATORS
from isaacgymenvs_tasks.tasks.settings import TaskSettings


@dataclass
class RewardScales:
    progress: float
    heading: float
    vertical_speed: float
    tumbling: float
    tilt: float
    joint_acceleration: float
    collisions: float
    action_change: float
    torque_change: float
    torque: float
    hip_angles: float
    joint_angles: float
    stumble: float
    feet_on_edges: float


@dataclass
class ParkourSettings(TaskSettings):
    clipObservations: float
    clipActions: float
    actionScale: float
    actionDelayAfter: int
    terrains: List[str]
    startLevels: List[int]
    evaluationLevels: List[int]
    layoutSeed: int
    speedRange: List[float]
    commandInterval: int
    pushSpeed: float
    pushInterval: int
    frictionRange: List[float]
    addedMassRange: List[float]
    centreOfMassShift: float
    motorStrengthRange: List[float]
    rewardScales: RewardScales

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in (
            "clipObservations",
            "clipActions",
            "actionScale",
            "commandInterval",
            "pushInterval",
        ):
            self.require(key, 0 < getattr(self, key) < inf, "above 0")
        for key in ("actionDelayAfter", "layoutSeed", "pushSpeed", "centreOfMassShift"):
            self.require(key, 0 <= getattr(self, key) < inf, "0 or more")
        for key in ("speedRange", "frictionRange", "motorStrengthRange"):
            bounds = getattr(self, key)
            self.require(
                key, _is_range(bounds) and bounds[0] > 0, "[low, high] with 0 < low <= high"
            )
        bounds = self.addedMassRange
        self.require(
            "addedMassRange",
            _is_range(bounds) and bounds[0] >= 0,
            "[low, high] with 0 <= low <= high",
        )
        for key in ("startLevels", "evaluationLevels"):
            levels = getattr(self, key)
            self.require(
                key,
                _is_range(levels) and set(levels) <= set(range(NUM_LEVELS)),
                f"[low, high] with 0 <= low <= high <= {NUM_LEVELS - 1}",
            )
        is_valid = bool(self.terrains) and set(self.terrains) <= set(TILE_GENERATORS)
        self.require("terrains", is_valid, f"a non-empty list of {', '.join(TILE_GENERATORS)}")
        for key, scale in vars(self.rewardScales).items():
            self.require(f"rewardScales.{key}", isfinite(scale), "finite")


def _is_range(bounds: list[float] | list[int]) -> bool:
    return len(bounds) == 2 and bounds[0] <= bounds[1] < inf
