"""One learner of a population: PPO with its own network, optimizer and hyperparameters."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Container, Iterable, Mapping

import torch
from torch import Tensor

from ensemble_rl.algorithms.population_trainer import PopulationTrainer
from ensemble_rl.algorithms.ppo import PPO
from ensemble_rl.config.ensemble_settings import PBTSettings
from ensemble_rl.config.evolution_settings import MUTABLE_SETTINGS
from ensemble_rl.config.ppo_settings import RewardShaperSettings
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.rollout.batches import Sequences
from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict


class PopulationMember(PPO):
    def __init__(
        self, run_settings: PBTSettings, model: ActorCritic, num_privileged: int, envs: slice
    ) -> None:
        """The member's minibatch size is the run's, scaled by its share of the environments."""
        num_envs = envs.stop - envs.start
        size = max(1, run_settings.effective_minibatch_size * num_envs // run_settings.num_actors)
        settings = replace(
            run_settings, minibatch_size=min(size, run_settings.frames_per_iteration)
        )
        optimizer = torch.optim.Adam(
            model.parameters(), weight_decay=settings.weight_decay, fused=True
        )
        blocks = EnvBlocks(num_envs, 1, model.log_std.device)
        super().__init__(settings, model, optimizer, blocks, num_privileged, envs)
        self._run_hyperparameters = self.get_hyperparameters(MUTABLE_SETTINGS)
        self._mutated_names = run_settings.population.mutated
        self.trainer: PopulationTrainer | None = None
        """Takes this member's optimizer steps, if they are compiled or captured."""

    def run_mini_epochs(self, rollout: Rollout, sequences: Sequences) -> dict[str, Tensor]:
        if self.trainer and self.trainer.static_step.is_enabled:
            return self.trainer.train_member(self, rollout, sequences)
        return super().run_mini_epochs(rollout, sequences)

    def compute_rewards(self, rollout: Rollout) -> Tensor:
        """Convert the rewards from the run's scale to this member's."""
        factor = self.settings.reward_shaper.scale_value / self._run_hyperparameters["reward_scale"]
        return super().compute_rewards(rollout) * factor

    def get_hyperparameters(self, names: Iterable[str]) -> dict[str, float]:
        values = {**vars(self.settings), "reward_scale": self.settings.reward_shaper.scale_value}
        return {name: values[name] for name in names}

    def set_hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Accept `reward_scale` too, and scale the current learning rate with its setting."""
        changes = dict(values)
        if "reward_scale" in changes:
            changes["reward_shaper"] = RewardShaperSettings(changes.pop("reward_scale"))
        previous_rate = self.settings.learning_rate
        super().set_hyperparameters(changes)
        if previous_rate:  # By a factor, because an adaptive rate differs from its setting.
            self.learning_rate *= self.settings.learning_rate / previous_rate

    def copy_from(self, source: PopulationMember) -> None:
        """Take another member's networks, optimizer state and hyperparameters."""
        self.load_state_dict({**source.state_dict(), "optimizer_steps": self.optimizer_steps})

    def state_dict(self) -> StateDict:
        return {**super().state_dict(), "settings": self.get_hyperparameters(MUTABLE_SETTINGS)}

    def load_state_dict(self, state: StateDict) -> None:
        self.set_hyperparameters({name: state["settings"][name] for name in MUTABLE_SETTINGS})
        super().load_state_dict(state)

    def apply_changed_settings(self, changed_keys: Container[str]) -> None:
        """Discard the mutations of a hyperparameter that has changed, or is no longer mutated."""
        keys = {"reward_scale": "reward_shaper.scale_value"}
        self.set_hyperparameters(
            {
                name: value
                for name, value in self._run_hyperparameters.items()
                if keys.get(name, name) in changed_keys or name not in self._mutated_names
            }
        )
        super().apply_changed_settings(changed_keys)
