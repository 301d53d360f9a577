"""Algorithm 1 of the CAPO paper. Its baselines are settings of this class."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch import Tensor

from ensemble_rl.algorithms.capo import fisher, trust_region
from ensemble_rl.algorithms.capo.batch import (
    FlatBatch,
    build_flat_batch,
    compute_kl_from_incumbent,
    compute_surrogate,
    evaluate_policies,
)
from ensemble_rl.algorithms.capo.distillation import Distiller
from ensemble_rl.algorithms.capo.experts import ExpertTrainer
from ensemble_rl.algorithms.capo.stacked_adam import AdamState
from ensemble_rl.algorithms.kl_tracker import ROLLOUT_KL_TAG
from ensemble_rl.algorithms.lr_schedule import TrainingProgress, adapt_to_kl
from ensemble_rl.algorithms.optimization import Metrics
from ensemble_rl.algorithms.ppo import PPO
from ensemble_rl.config.capo_settings import CAPOSettings
from ensemble_rl.models.builder import should_compile
from ensemble_rl.models.stacked import StackedActorCritic
from ensemble_rl.rollout.collector import SeparateCriticCollector
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict

_LOG_STD_RANGE = (-5.0, 2.0)
# After a reset, Adam's first steps are near the learning rate in every coordinate. An update with
# fewer steps than this consists mostly of such steps.
_MIN_STEPS_FOR_RESET = 100


class CAPO(PPO):
    """Uses PPO's sequences and loss with a stacked Adam, so `optimizer` holds only the rate."""

    settings: CAPOSettings
    model: StackedActorCritic  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        model = self.model
        model.scale_initial_values(self.settings.reward_shaper.scale_value)
        # Adam's state between updates. Each update reads the parameters from the model.
        self.actor_state = AdamState.create(model.actor.get_flat_parameters())
        self.critic_state = AdamState.create(
            model.critic.get_flat_parameters() if model.critic else model.log_std.new_zeros(1, 0)
        )
        if model.critic and not self.central_value:
            self.collector_class = SeparateCriticCollector
        self._build_trainers()

    def update(self, rollout: Rollout, progress: TrainingProgress) -> Metrics:
        """Train the actor by one generation of experts, and then the critic."""
        model = self.model
        settings = self.settings
        self.apply_linear_schedule(progress)
        sequences = self.normalize_targets(self.build_sequences(rollout))
        batch = build_flat_batch(model, rollout, sequences)

        self.actor_state = self.actor_state._replace(parameters=model.actor.get_flat_parameters())
        warm_up_frames = round(settings.warm_up_fraction * (progress.final_frame or 0), 3)
        if 0 < progress.frame <= warm_up_frames:  # The warm-up is plain PPO.
            metrics, _ = self.trainer.train_experts(self.actor_state, batch, self.learning_rate)
            model.actor.set_flat_parameters(self.actor_state.parameters)
        else:
            metrics = self._run_generation(batch, progress.iteration)
        model.log_std.detach().clamp_(*_LOG_STD_RANGE)

        if model.critic and not self.central_value:
            parameters = model.critic.get_flat_parameters()
            self.critic_state = self.critic_state._replace(parameters=parameters)
            metrics.update(self.trainer.train_critic(self.critic_state, batch, self.learning_rate))
            model.critic.set_flat_parameters(parameters)

        self.optimizer_steps += self._steps_per_update
        if settings.lr_schedule == "adaptive" and settings.base_optimizer == "ppo":
            adapt_to_kl(self.learning_rate, metrics[ROLLOUT_KL_TAG], settings.kl_threshold)
        return self.finish_update(rollout, sequences, progress, metrics)

    def set_hyperparameters(self, values: Mapping[str, Any]) -> None:
        super().set_hyperparameters(values)
        self._build_trainers()  # The traced steps hold the settings as constants.

    def state_dict(self) -> StateDict:
        moments = {key: list(state[1:]) for key, state in self._get_adam_states().items()}
        return {**super().state_dict(), "moments": moments}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        for key, adam_state in self._get_adam_states().items():
            for tensor, saved in zip(adam_state[1:], state["moments"][key]):
                tensor.copy_(saved)

    @torch.no_grad()
    def _run_generation(self, batch: FlatBatch, iteration: int) -> dict[str, Tensor]:
        """Train the experts, aggregate them, and write the consensus to the model."""
        settings = self.settings
        actor = self.model.actor
        incumbent = self.actor_state.parameters
        experts, metrics = self._train_experts(batch)
        average = experts.map(lambda tensor: tensor.mean(0, keepdim=True))
        reductions = {"average": average}
        if "best" in (settings.aggregation, self._optimizer_carry):
            reductions["best"] = self._select_best_expert(experts, batch)

        if settings.aggregation == "pool" and settings.experts > 1:  # Eq. 6
            consensus, metrics["consensus/distillation_kl"] = self.distiller.distill(
                experts.parameters, batch, self.learning_rate
            )
        else:  # Eq. 4, or the best expert
            consensus = reductions.get(settings.aggregation, average).parameters
        if settings.max_kl:
            consensus, step_fraction = trust_region.line_search(
                actor, incumbent, consensus, batch, settings.max_kl
            )
            metrics["consensus/step_fraction"] = step_fraction[0, 0]
        actor.set_flat_parameters(consensus)
        if self._optimizer_carry in reductions:
            self.actor_state = reductions[self._optimizer_carry]

        consensus_policy = evaluate_policies(actor, consensus, batch)
        metrics["consensus/kl"] = compute_kl_from_incumbent(consensus_policy, batch)[0]
        if settings.fisher.interval and iteration % settings.fisher.interval == 0:
            fisher_metrics = fisher.compute_fisher_metrics(
                actor, incumbent, experts.parameters, consensus, batch, settings.fisher
            )
            metrics.update(fisher_metrics)
        return metrics

    def _train_experts(self, batch: FlatBatch) -> tuple[AdamState, dict[str, Tensor]]:
        """Train K copies of the incumbent with `base_optimizer`."""
        settings = self.settings
        actor = self.model.actor
        incumbent = self.actor_state.parameters
        initial = self.actor_state
        if self._optimizer_carry == "reset":
            initial = AdamState.create(incumbent)
        experts = initial.map(lambda tensor: tensor.repeat(settings.experts, 1))
        if settings.base_optimizer == "trpo":
            parameters = trust_region.train_trpo_experts(
                actor, incumbent, settings.experts, batch, settings
            )
            kl = compute_kl_from_incumbent(evaluate_policies(actor, parameters, batch), batch)
            return experts._replace(parameters=parameters), {ROLLOUT_KL_TAG: kl.mean()}
        metrics, trajectory_mean = self.trainer.train_experts(experts, batch, self.learning_rate)
        if settings.aggregation == "trajectory":
            experts = experts._replace(parameters=trajectory_mean)
        return experts, metrics

    def _select_best_expert(self, experts: AdamState, batch: FlatBatch) -> AdamState:
        """Return the expert with the highest surrogate objective."""
        policies = evaluate_policies(self.model.actor, experts.parameters, batch)
        index = compute_surrogate(policies, batch, self.settings.e_clip).argmax(0, keepdim=True)
        return experts.map(lambda tensor: tensor[index])

    def _build_trainers(self) -> None:
        settings = self.settings
        compiled = should_compile(settings.torch_compile, self.learning_rate.device, on_cpus=True)
        self.trainer = ExpertTrainer(self.model, settings, self.critic_coef, compiled)
        self.distiller = Distiller(self.model.actor, settings, compiled)

    def _get_adam_states(self) -> dict[str, AdamState]:
        return {"actor": self.actor_state, "critic": self.critic_state}

    @property
    def _steps_per_update(self) -> int:
        settings = self.settings
        minibatch_count = settings.frames_per_iteration // settings.effective_minibatch_size
        return settings.mini_epochs * max(1, minibatch_count)

    @property
    def _optimizer_carry(self) -> str:
        if self.settings.optimizer_carry != "auto":
            return self.settings.optimizer_carry
        return "reset" if self._steps_per_update >= _MIN_STEPS_FOR_RESET else "average"
