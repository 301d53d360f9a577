"""EPO's and PBT's sections of `train.params.config`. cfg/train documents their keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import List, Optional

CROSSOVERS = ("average", "uniform", "weighted")
MUTABLE_SETTINGS = (
    "reward_scale",
    "learning_rate",
    "kl_threshold",
    "grad_norm",
    "entropy_coef",
    "critic_coef",
    "bounds_loss_coef",
    "e_clip",
    "mini_epochs",
    "gamma",
)


@dataclass
class FitnessSettings:
    measure: str
    episodes: int


@dataclass
class EvolutionSettings:
    enabled: bool
    warm_up: int
    interval: int
    spread: Optional[float]
    elites: Optional[int]
    parents: str
    crossover: str
    mutation_std: float


@dataclass
class PopulationSettings:
    interval_frames: int
    initial_delay_frames: int
    grace_frames: int
    worst_fraction: float
    best_fraction: float
    gap_in_deviations: float
    gap_fraction: float
    mutation_rate: float
    mutation_factor: List[float]
    mutated: List[str]
