"""The keys under `task.env` that every task has. cfg/task/base/Mujoco.yaml explains each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from math import inf
from typing import List

FACTOR_KEYS = ("mass", "friction", "stiffness", "damping")


@dataclass
class RandomizationSettings:
    mass: List[float]
    friction: List[float]
    stiffness: List[float]
    damping: List[float]
    observationNoise: float
    actionNoise: float


@dataclass
class ContactSettings:
    integrator: str
    cone: str
    impratio: float
    timeConstant: float
    torsionalFriction: float


@dataclass
class TaskSettings:
    """Keys are spelled as in IsaacGymEnvs."""

    episodeLength: int
    substeps: int
    solverIterations: int
    maxContacts: int
    maxConstraints: int
    cudaGraphs: bool
    randomization: RandomizationSettings

    def __post_init__(self) -> None:
        self.require("episodeLength", self.episodeLength >= 2, "at least 2")
        for key in ("substeps", "solverIterations", "maxContacts", "maxConstraints"):
            self.require(key, getattr(self, key) > 0, "above 0")
        for key in FACTOR_KEYS:
            bounds = getattr(self.randomization, key)
            is_valid = len(bounds) == 2 and 0 < bounds[0] <= bounds[1] < inf
            self.require(f"randomization.{key}", is_valid, "[low, high] with 0 < low <= high")
        for key in ("observationNoise", "actionNoise"):
            self.require(
                f"randomization.{key}", 0 <= getattr(self.randomization, key) < inf, "0 or more"
            )

    def require(self, key: str, holds: bool, valid: str) -> None:
        """Raise a ValueError unless `holds`. `valid` describes the valid values of `key`."""
        if not holds:
            value = reduce(getattr, key.split("."), self)
            raise ValueError(f"task.env.{key} is {value}; it must be {valid}.")


@dataclass
class ManipulationSettings(TaskSettings):
    """cfg/task/base/Manipulation.yaml explains each key."""

    contacts: ContactSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        contacts = self.contacts
        for key, choices in (
            ("integrator", ("discrete", "implicitfast")),
            ("cone", ("elliptic", "pyramidal")),
        ):
            self.require(f"contacts.{key}", getattr(contacts, key) in choices, " or ".join(choices))
        for key in ("impratio", "timeConstant"):
            self.require(f"contacts.{key}", 0 < getattr(contacts, key) < inf, "above 0")
        is_valid = 0 <= contacts.torsionalFriction < inf
        self.require("contacts.torsionalFriction", is_valid, "0 or more")
