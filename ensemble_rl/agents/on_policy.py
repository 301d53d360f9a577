"""The agents that train on each rollout once: PPO, SAPG, EPO, CPO and CAPO."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar, Mapping, Sequence

from torch import nn

from ensemble_rl.agents.base import BaseAgent
from ensemble_rl.algorithms.capo.algorithm import CAPO
from ensemble_rl.algorithms.cpo import CPO
from ensemble_rl.algorithms.optimization import Metrics
from ensemble_rl.algorithms.ppo import PPO
from ensemble_rl.algorithms.sapg import SAPG
from ensemble_rl.config.capo_settings import CAPOSettings
from ensemble_rl.config.dotted_keys import resolve_key
from ensemble_rl.config.ensemble_settings import CPOSettings, EPOSettings, SAPGSettings
from ensemble_rl.config.network_compatibility import CheckpointUse, require_same_network
from ensemble_rl.config.ppo_settings import TUNABLE_SETTINGS
from ensemble_rl.errors import UserError, build_unknown_value_error
from ensemble_rl.evolution.base import Evolution
from ensemble_rl.evolution.epo import GeneticEvolution
from ensemble_rl.evolution.event_log import EventLog
from ensemble_rl.evolution.fitness import Fitness
from ensemble_rl.metrics.ensemble_diagnostics import EnsembleDiagnostics, summarize_kl
from ensemble_rl.metrics.heat_map import render_heat_map
from ensemble_rl.models.builder import build_stacked_actor_critic, set_value_limit
from ensemble_rl.models.warm_start import load_critic_only
from ensemble_rl.rollout.collector import Actor
from ensemble_rl.rollout.nan_filter import FaultReport, NanFilter
from ensemble_rl.rollout.stagger import EpisodeStagger
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.runs.checkpoints import load_checkpoint
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import EnvStateful, StateDict, Stateful, require_checkpoint_keys


class OnPolicyAgent(BaseAgent):
    """Collects a rollout, and passes it to its `algorithm` and its optional `evolution`."""

    algorithm_class: ClassVar[type[PPO]]

    def __init__(self, base_name: str, params: dict[str, Any]) -> None:
        super().__init__(base_name, params)
        settings = self.settings
        self.num_privileged = self.env.get_env_info().get("privileged", 0)
        self.algorithm = self.algorithm_class(
            settings, self.model, self.optimizer, self.blocks, self.num_privileged
        )
        self.algorithms: Sequence[PPO] = [self.algorithm]
        """One per network. `algorithm` is the one that has the leader."""
        acting_model = self.algorithm.actor.model
        sequence_length = settings.get_sequence_length(acting_model.is_rnn())
        self.rollout = Rollout(acting_model, self.blocks, settings.horizon_length, sequence_length)
        self.ensemble_diagnostics = EnsembleDiagnostics(self.rollout, self.blocks)
        self.evolution = self.create_evolution()

    def create_evolution(self) -> Evolution | None:
        return None

    @property
    def actors(self) -> list[Actor]:
        return [algorithm.actor for algorithm in self.algorithms]

    def reset_all_envs(self) -> None:
        self.collector = self.algorithm.collector_class(
            self.rollout, self.actors, self.env, self.settings.value_bootstrap
        )
        self.nan_filter = NanFilter(self.rollout, self.env)
        self.stagger = EpisodeStagger(self.rollout, self.env, self.settings.stagger_episodes)
        is_partial = self.stagger.is_partial | self.env.has_partial_first_episodes
        self.episodes.estimator.restart(is_partial, self.stagger.lead_steps)

    def collect(self) -> FaultReport:
        """Fill `rollout`, and apply the reward shaper to its rewards."""
        rollout = self.rollout
        self.vec_env.set_train_info(self.frame, self)
        truncated_envs = self.stagger.truncate_episodes()
        if truncated_envs is not None:
            self.episodes.handle_truncation(truncated_envs)
        self.collector.collect(self.step_envs)
        faults = self.nan_filter.filter_rollout()
        self.stagger.count_rollout()
        self.synchronize_curriculum()
        self.episodes.update(
            rollout.rewards,
            rollout.dones,
            rollout.valid,
            rollout.episode_metrics,
            self.curriculum_stage,
        )
        rollout.rewards.copy_(self.rewards_shaper(rollout.rewards)).masked_fill_(~rollout.valid, 0)
        self.algo_observer.after_steps()
        return faults

    def update(self) -> Metrics:
        diagnostics = self._compute_diagnostics()  # While the policies are still those that acted.
        metrics = self.train_policies()
        metrics.update(self.algorithm.after_update(self.rollout, diagnostics))
        invalid_row_count = distributed.all_reduce_sum((~self.rollout.valid).sum())
        return {
            **metrics,
            **diagnostics,
            "info/last_lr": self.algorithm.learning_rate,
            "info/filler_rows": invalid_row_count.float(),
        }

    def train_policies(self) -> Metrics:
        """Run the algorithm's update, and then the evolution step."""
        progress = self.progress
        metrics = self.algorithm.update(self.rollout, progress)
        if self.evolution:
            metrics.update(self.evolution.update(progress))
        return metrics

    def get_networks(self) -> list[nn.Module]:
        return [network for algorithm in self.algorithms for network in algorithm.get_networks()]

    def update_settings(self, values: Mapping[str, Any]) -> None:
        super().update_settings(values)
        for algorithm in self.algorithms:
            algorithm.set_hyperparameters(values)
            set_value_limit(algorithm.model, vars(self.settings))

    def get_param(self, param_name: str) -> Any:
        """Return one of the leader's settings, or its current learning rate."""
        if param_name == "learning_rate":
            return self.algorithm.learning_rate.item()
        return getattr(self.algorithm.settings, param_name)

    def set_param(self, param_name: str, param_value: Any) -> None:
        """Change a setting between iterations. An adaptive rate continues from the new value."""
        if param_name not in TUNABLE_SETTINGS:
            raise build_unknown_value_error("tunable setting", param_name, TUNABLE_SETTINGS)
        self.update_settings({param_name: param_value})
        if param_name == "learning_rate":
            for algorithm in self.algorithms:
                algorithm.learning_rate.fill_(param_value)

    def get_components(self) -> dict[str, Stateful | None]:
        return {
            **super().get_components(),
            "diagnostics": self.ensemble_diagnostics,
            "evolution": self.evolution,
        }

    def get_env_components(self) -> dict[str, EnvStateful | None]:
        return {
            **super().get_env_components(),
            "rollout": self.rollout,
            "nan_filter": self.nan_filter,
            "stagger": self.stagger,
        }

    def state_dict(self) -> StateDict:
        return self.algorithm.state_dict()

    def load_state_dict(self, state: StateDict) -> None:
        self.algorithm.load_state_dict(state)

    def set_full_state_weights(self, weights: StateDict, set_epoch: bool = True) -> None:
        """Load a checkpoint, and apply the settings that differ from those of its run."""
        loaded = weights if self.num_privileged else {**weights, "critic": None}
        require_same_network(loaded, self.run_config, CheckpointUse.RESUME)
        super().set_full_state_weights(weights, set_epoch)
        previous = dict(resolve_key(weights["config"], "train.params.config"))
        if weights.get("learning_rate_setting") is not None:  # It includes `set_param` calls.
            previous["learning_rate"] = weights["learning_rate_setting"]
        changes = self.settings.find_changes(previous)
        for algorithm in self.algorithms:
            algorithm.apply_changed_settings(changes)
        if self.evolution and set_epoch:
            self.evolution.apply_changed_settings(changes)

    def set_weights(self, weights: StateDict) -> None:
        """Load only the networks and normalizers of a checkpoint."""
        with require_checkpoint_keys():
            self.algorithm.load_weights(weights)

    def restore_central_value_function(self, fn: str) -> None:
        state = load_checkpoint(Path(fn))
        if not (self.algorithm.central_value and state["critic"]):
            raise UserError(f"{fn} holds no privileged critic.")
        load_critic_only(self.model, self.algorithm.central_value.actor_critic.critic, state)

    def _compute_diagnostics(self) -> dict[str, float]:
        interval = self.settings.diagnostics_interval
        if self.blocks.num_policies == 1 or not interval or self.epoch_num % interval:
            return {}
        metrics = self.ensemble_diagnostics.compute_importance_metrics(self.actors, self.leader)
        matrix = self.ensemble_diagnostics.compute_kl_matrix_if_due(self.actors)
        if matrix is not None:
            image = render_heat_map(matrix, self.leader)
            self.writer.add_image("ensemble/kl_matrix", image, self.frame, dataformats="HWC")
            metrics.update(summarize_kl(matrix, self.leader))
        return metrics


class PPOAgent(OnPolicyAgent):
    algorithm_class = PPO


class SAPGAgent(OnPolicyAgent):
    settings_class = SAPGSettings
    algorithm_class = SAPG


class EPOAgent(OnPolicyAgent):
    """SAPG's update, and a genetic step that replaces the worst followers."""

    settings_class = EPOSettings
    algorithm_class = SAPG

    def create_evolution(self) -> Evolution | None:
        return create_genetic_evolution(self)


class CPOAgent(OnPolicyAgent):
    """With `evolution.enabled=True`, it also runs EPO's genetic step."""

    settings_class = CPOSettings
    algorithm_class = CPO

    def create_evolution(self) -> Evolution | None:
        return create_genetic_evolution(self)


class CAPOAgent(OnPolicyAgent):
    settings_class = CAPOSettings
    algorithm_class = CAPO

    @staticmethod
    def build_network(params: Mapping[str, Any], num_observations: int, num_actions: int) -> Any:
        return build_stacked_actor_critic(params, num_observations, num_actions)


def create_genetic_evolution(agent: OnPolicyAgent) -> GeneticEvolution | None:
    """Create EPO's genetic step for `agent`, unless `evolution.enabled` is false."""
    settings = agent.settings
    assert isinstance(settings, EPOSettings)
    if not settings.evolution.enabled:
        return None
    fitness = Fitness(settings.fitness, settings.num_policies, agent.episodes)
    event_log = EventLog(agent.experiment_dir, agent.writer)
    return GeneticEvolution(settings.evolution, agent.algorithm, fitness, event_log)
