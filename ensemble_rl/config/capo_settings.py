"""The keys that CAPO adds. cfg/train/CAPO.yaml documents them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.config.ppo_settings import PPOSettings

MAX_EXPERTS = 256


@dataclass
class SolverSettings:
    damping: float
    iterations: int


@dataclass
class TRPOSettings(SolverSettings):
    fisher_fraction: float


@dataclass
class FisherSettings(SolverSettings):
    interval: int


@dataclass
class CAPOSettings(PPOSettings):
    schedule_types = ("standard",)
    has_stacked_network = True
    unused_network_keys = ("latent_size", "rnn.layer_norm", "rnn.before_mlp")

    experts: int
    aggregation: str
    base_optimizer: str
    optimizer_carry: str
    warm_up_fraction: float
    target_kl: Optional[float]
    max_kl: Optional[float]
    distillation_epochs: int
    adam_epsilon: float
    trpo: TRPOSettings
    fisher: FisherSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("experts", 1 <= self.experts <= MAX_EXPERTS, f"from 1 to {MAX_EXPERTS}")
        self.require_choice("aggregation", ["pool", "average", "best", "trajectory"])
        self.require_choice("base_optimizer", ["ppo", "trpo"])
        self.require_choice("optimizer_carry", ["auto", "reset", "incumbent", "best", "average"])
        self.require("warm_up_fraction", 0 <= self.warm_up_fraction <= 1, "from 0 to 1")
        self.require("trpo.fisher_fraction", 0 < self.trpo.fisher_fraction <= 1, "in (0, 1]")
        self.require_positive("adam_epsilon", "trpo.damping", "trpo.iterations")
        self.require_positive("fisher.damping", "fisher.iterations")
        self.require_non_negative("distillation_epochs", "fisher.interval")
        for key in ("target_kl", "max_kl"):
            if self.get_value(key) is not None:
                self.require_positive(key)
        if self.base_optimizer == "trpo":
            self.require("max_kl", self.max_kl is not None, "set: it is TRPO's step size")
            expected = "pool, average or best under TRPO, which takes a single step"
            self.require("aggregation", self.aggregation != "trajectory", expected)

    @property
    def network_count(self) -> int:
        return self.experts

    def check_num_policies(self) -> None:
        expected = f"1 for this agent, whose ensemble size is {self.path}experts"
        self.require("num_policies", self.num_policies == 1, expected)

    def check_network(self, network: NetworkSettings) -> None:
        if self.base_optimizer == "trpo":
            network.require("separate", network.separate, "True: TRPO's step trains no critic")
        if network.lstm_units:
            network.require(
                "rnn.units", False, "0 for this agent. SAPG with num_policies=1 is PPO with an LSTM"
            )
