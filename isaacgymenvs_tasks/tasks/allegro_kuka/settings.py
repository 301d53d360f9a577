"""The AllegroKuka tasks' keys under `task.env`. cfg/task/base/AllegroKuka*.yaml explain them."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import List, Optional

from isaacgymenvs_tasks.tasks.settings import ManipulationSettings


@dataclass
class FingerDriveSettings:
    stiffness: float
    damping: float
    armature: float
    speedLimit: Optional[float]


@dataclass
class AllegroKukaSettings(ManipulationSettings):
    clampAbsObservations: float
    fingerDrive: FingerDriveSettings
    tableFrictionDamping: Optional[float]

    objectBaseSize: float
    randomizeObjectDimensions: bool
    withSmallCuboids: bool
    withBigCuboids: bool
    withSticks: bool

    resetPositionNoiseX: float
    resetPositionNoiseY: float
    resetPositionNoiseZ: float
    resetDofPosRandomIntervalArm: float
    resetDofPosRandomIntervalFingers: float
    resetDofVelRandomInterval: float

    forceScale: float
    forceProbRange: List[float]
    forceDecay: float
    forceDecayInterval: float

    distanceDeltaRewScale: float
    liftingRewScale: float
    liftingBonus: float
    liftingBonusThreshold: float
    keypointRewScale: float
    reachGoalBonus: float

    keypointScale: float
    successSteps: int
    maxConsecutiveSuccesses: int
    successTolerance: float
    targetSuccessTolerance: float
    toleranceCurriculumIncrement: float
    toleranceCurriculumInterval: int

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in (
            "clampAbsObservations",
            "objectBaseSize",
            "forceDecayInterval",
            "keypointScale",
            "successSteps",
            "maxConsecutiveSuccesses",
            "successTolerance",
            "targetSuccessTolerance",
            "toleranceCurriculumInterval",
        ):
            self.require(key, getattr(self, key) > 0, "above 0")
        for key in ("forceDecay", "toleranceCurriculumIncrement"):
            self.require(key, 0 < getattr(self, key) <= 1, "above 0 and at most 1")
        self.require("substeps", self.substeps >= 2, "at least 2, or the fingers chatter")
        for key, value in vars(self.fingerDrive).items():
            self.require(f"fingerDrive.{key}", value is None or 0 < value < inf, "above 0")
        if self.tableFrictionDamping is not None:
            self.require("tableFrictionDamping", 0 < self.tableFrictionDamping < inf, "above 0")
            is_elliptic = self.contacts.cone == "elliptic"
            self.require("tableFrictionDamping", is_elliptic, "null when contacts.cone=pyramidal")
        probabilities = self.forceProbRange
        self.require(
            "forceProbRange",
            len(probabilities) == 2 and 0 < probabilities[0] <= probabilities[1] <= 1,
            "[low, high] with 0 < low <= high <= 1",
        )
        self.require(
            "withSmallCuboids",
            self.withSmallCuboids
            or self.withBigCuboids
            or self.withSticks
            or not self.randomizeObjectDimensions,
            "True when withBigCuboids and withSticks are False",
        )


@dataclass
class OneArmSettings(AllegroKukaSettings):
    dofSpeedScale: float
    kukaActionsPenaltyScale: float
    allegroActionsPenaltyScale: float
