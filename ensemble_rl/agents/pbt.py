"""DexPBT: independent PPO learners on the blocks of one simulator. The fittest is the leader."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch

from ensemble_rl.agents.on_policy import OnPolicyAgent
from ensemble_rl.algorithms.optimization import SKIPPED_STEPS_TAG, Metrics
from ensemble_rl.algorithms.population_member import PopulationMember
from ensemble_rl.algorithms.population_trainer import create_population_trainer
from ensemble_rl.algorithms.ppo import PPO
from ensemble_rl.config.ensemble_settings import PBTSettings
from ensemble_rl.errors import UserError
from ensemble_rl.evolution.event_log import EventLog
from ensemble_rl.evolution.fitness import Fitness
from ensemble_rl.evolution.pbt import PopulationEvolution
from ensemble_rl.models.base import Network
from ensemble_rl.models.builder import build_actor_critic
from ensemble_rl.utils.state_dict import StateDict, require_checkpoint_keys


class PBTAgent(OnPolicyAgent):
    settings_class = PBTSettings
    algorithm_class = PPO

    settings: PBTSettings
    algorithms: list[PopulationMember]
    evolution: PopulationEvolution

    def __init__(self, base_name: str, params: dict[str, Any]) -> None:
        super().__init__(base_name, params)
        settings = self.settings
        sizes = (self.model.num_observations, self.actions_num)
        models = [self.model]
        models += (self.build_network(params, *sizes) for _ in range(settings.num_policies - 1))
        self.algorithms = [
            PopulationMember(settings, model.to(self.device), self.num_privileged, envs)
            for model, envs in zip(models, self.blocks.ranges)
        ]
        trainer = create_population_trainer(self.algorithms, self.rollout, self.num_privileged)
        for member in self.algorithms:
            member.trainer = trainer
        _share_log_std_storage(models)
        fitness = Fitness(settings.fitness, settings.num_policies, self.episodes)
        event_log = EventLog(self.experiment_dir, self.writer)
        self.evolution = PopulationEvolution(
            settings.population, self.algorithms, self.rollout, fitness, event_log
        )
        self._set_leader(self.leader)

    @staticmethod
    def build_network(params: Mapping[str, Any], num_observations: int, num_actions: int) -> Any:
        """Build one member's network, which holds one policy."""
        member_params = {**params, "config": {**params["config"], "num_policies": 1}}
        return build_actor_critic(member_params, num_observations, num_actions)

    def train_policies(self) -> Metrics:
        """Update every member, run PBT's selection, and return the new leader's metrics."""
        progress = self.progress
        member_metrics = [member.update(self.rollout, progress) for member in self.algorithms]
        metrics = self.evolution.update(progress)
        self._set_leader(self.evolution.fitness.find_fittest(default=self.leader))
        skipped_fractions = [each[SKIPPED_STEPS_TAG] for each in member_metrics]
        return {
            **member_metrics[self.leader],
            **metrics,
            "population/leader": self.leader,
            SKIPPED_STEPS_TAG: sum(skipped_fractions) / len(skipped_fractions),
        }

    def state_dict(self) -> StateDict:
        population = [member.state_dict() for member in self.algorithms]
        return {**PPO.state_dict(self.algorithm), "leader": self.leader, "population": population}

    def get_best_checkpoint(self) -> StateDict:
        return {**super().get_best_checkpoint(), "population": None}

    def load_state_dict(self, state: StateDict) -> None:
        population = state["population"]
        if population is not None and len(population) != len(self.algorithms):
            raise UserError(
                f"The checkpoint has {len(population)} members, and num_policies is "
                f"{len(self.algorithms)}."
            )
        self._set_leader(state["leader"])
        if population is None:  # The checkpoint has only the leader's network and optimizer.
            self.set_weights(state)
            PPO.load_state_dict(self.algorithm, state)
        else:
            for member, member_state in zip(self.algorithms, population):
                member.load_state_dict(member_state)

    def set_weights(self, weights: StateDict) -> None:
        """Load each member's own policy if the ensemble sizes match, and else the leader's."""
        size = len(self.algorithms)
        population = weights.get("population") or []
        with require_checkpoint_keys():
            has_shared_policies = len(weights["model"]["log_std"]) == size
            for index, member in enumerate(self.algorithms):
                state = population[index] if len(population) == size else weights
                member.load_weights(state, index if has_shared_policies else None)

    def _set_leader(self, index: int) -> None:
        self.leader = index
        self.algorithm = self.algorithms[index]
        self.model = self.algorithm.model
        self.optimizer = self.algorithm.optimizer


def _share_log_std_storage(models: Sequence[Network]) -> None:
    """Make each `log_std` a row of one tensor, which rl-games' `sigma` argument then fills."""
    population_log_std = torch.cat([model.log_std.detach() for model in models])
    for model, row in zip(models, population_log_std.split(1)):
        model.log_std.data = row
        model.population_log_std = population_log_std
