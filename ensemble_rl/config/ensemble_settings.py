"""The keys that the ensemble agents add. The files in cfg/train document them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import List, Optional

from ensemble_rl.config.evolution_settings import (
    CROSSOVERS,
    MUTABLE_SETTINGS,
    EvolutionSettings,
    FitnessSettings,
    PopulationSettings,
)
from ensemble_rl.config.ppo_settings import PPOSettings

MAX_POLICIES = 1024


@dataclass
class EnsembleSettings(PPOSettings):
    def check_num_policies(self) -> None:
        count = self.num_policies
        self.require("num_policies", 1 <= count <= MAX_POLICIES, f"from 1 to {MAX_POLICIES}")
        expected = f"at least num_policies ({count}), so that each policy has an environment"
        self.require("num_actors", self.num_actors >= count, expected)


@dataclass
class SAPGSettings(EnsembleSettings):
    unused_network_keys = ()

    follower_entropy_coef: float
    off_policy_blocks: int
    off_policy_mixed: bool
    off_policy_clip: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_non_negative("follower_entropy_coef", "off_policy_blocks")
        self.require_choice("off_policy_clip", ["one", "mu"])
        follower_count = max(1, self.num_policies - 1)
        expected = f"at most the number of followers ({follower_count})"
        self.require("off_policy_blocks", self.off_policy_blocks <= follower_count, expected)


@dataclass
class EPOSettings(SAPGSettings):
    fitness: FitnessSettings
    evolution: EvolutionSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        evolution = self.evolution
        self.require_positive("fitness.episodes", "evolution.interval")
        self.require_non_negative("evolution.warm_up", "evolution.mutation_std")
        self.require_choice("evolution.parents", ["random", "best"])
        self.require_choice("evolution.crossover", CROSSOVERS)
        if evolution.spread is not None:
            self.require_non_negative("evolution.spread")
        if evolution.enabled:
            expected = "at least 4 for evolution: the leader, two parents and a child"
            self.require("num_policies", self.num_policies >= 4, expected)
            if evolution.elites is not None:
                max_elites = self.num_policies - 2
                expected = f"from 2 to num_policies - 2 ({max_elites})"
                self.require("evolution.elites", 2 <= evolution.elites <= max_elites, expected)


@dataclass
class CPOSettings(EPOSettings):
    coupling_coef: float
    forward_kl_temperature: float
    reverse_kl_temperature: float
    adversarial_reward_coef: float
    discriminator_units: List[int]
    target_ess_rate: Optional[float]
    couple_to_one_follower: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("forward_kl_temperature")
        self.require_non_negative(
            "coupling_coef", "reverse_kl_temperature", "adversarial_reward_coef"
        )
        has_valid_sizes = min(self.discriminator_units, default=0) > 0
        self.require("discriminator_units", has_valid_sizes, "a list of sizes, such as [256,128]")
        if self.target_ess_rate is not None:
            self.require("target_ess_rate", 0 < self.target_ess_rate < 1, "between 0 and 1")
            for key in ("coupling_coef", "diagnostics_interval"):
                self.require(key, self.get_value(key) > 0, "above 0 if target_ess_rate is set")


@dataclass
class PBTSettings(EnsembleSettings):
    fitness: FitnessSettings
    population: PopulationSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        population = self.population
        self.require_positive("fitness.episodes", "population.interval_frames")
        for key in ("initial_delay_frames", "grace_frames", "gap_in_deviations", "gap_fraction"):
            self.require_non_negative(f"population.{key}")
        for key in ("worst_fraction", "best_fraction"):
            self.require(f"population.{key}", 0 < getattr(population, key) <= 0.5, "in (0, 0.5]")
        self.require("population.mutation_rate", 0 <= population.mutation_rate <= 1, "from 0 to 1")
        factor = population.mutation_factor
        is_valid_range = len(factor) == 2 and 1 <= factor[0] <= factor[1] <= 10
        self.require("population.mutation_factor", is_valid_range, "[low,high], both from 1 to 10")
        is_subset = set(population.mutated) <= set(MUTABLE_SETTINGS)
        self.require("population.mutated", is_subset, "a subset of " + ", ".join(MUTABLE_SETTINGS))

    @property
    def network_count(self) -> int:
        return self.num_policies
