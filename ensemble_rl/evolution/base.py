"""What EPO's genetic step and PBT have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Mapping

from ensemble_rl.algorithms.lr_schedule import TrainingProgress
from ensemble_rl.algorithms.optimization import Metrics
from ensemble_rl.evolution.event_log import EventLog
from ensemble_rl.evolution.fitness import Fitness
from ensemble_rl.utils.state_dict import StateDict


class Evolution(ABC):
    """Runs after the update, so that no stored action belongs to a policy that was replaced."""

    def __init__(self, fitness: Fitness, event_log: EventLog) -> None:
        self.fitness = fitness
        self.event_log = event_log

    @abstractmethod
    def update(self, progress: TrainingProgress) -> Metrics:
        """Update the fitness, and replace policies if that is due."""

    @abstractmethod
    def apply_changed_settings(self, previous_values: Mapping[str, Any]) -> None:
        """Update the loaded state, given the result of `PPOSettings.find_changes`."""

    def state_dict(self) -> StateDict:
        return {"event_count": self.event_log.event_count}

    def load_state_dict(self, state: StateDict) -> None:
        self.event_log.event_count = state["event_count"]
