"""The keys under `train.params.network`, in the layout of rl-games."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Dict, List, Mapping, Optional

from ensemble_rl.config.schema import Section, parse_settings

ACTIVATION_NAMES = ("elu", "relu", "selu", "tanh")


@dataclass
class MlpSettings:
    units: List[int]
    activation: str


@dataclass
class RnnSettings:
    units: int
    layer_norm: bool
    before_mlp: bool


@dataclass
class NetworkSettings(Section):
    path = "train.params.network."

    latent_size: int
    initial_log_std: float
    mlp: MlpSettings
    rnn: Optional[RnnSettings] = None
    separate: bool = False
    orthogonal_init: bool = False
    initializer: Optional[Dict[str, Any]] = None
    """The `mlp.initializer` of an rl-games file."""
    mu_init: Optional[Dict[str, Any]] = None
    """The `space.continuous.mu_init` of an rl-games file."""

    def __post_init__(self) -> None:
        units = self.mlp.units
        self.require("mlp.units", min(units, default=0) > 0, "a list of sizes, such as [256,128]")
        self.require_choice("mlp.activation", ACTIVATION_NAMES)
        self.require_positive("latent_size")
        if self.rnn:
            self.require_non_negative("rnn.units")

    @classmethod
    def read(cls, section: Mapping[str, Any]) -> NetworkSettings:
        return parse_settings(cls, section, cls.path)

    @property
    def lstm_units(self) -> int:
        """The size of the LSTM, or 0 if the network has none."""
        return self.rnn.units if self.rnn else 0
