"""PPO, whose `update` is also that of SAPG, EPO and CPO."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Container, Mapping, cast

import torch
from torch import Tensor, nn

from ensemble_rl.algorithms.central_value import CentralValueTrainer
from ensemble_rl.algorithms.kl_tracker import EPOCH_KL_TAG, ROLLOUT_KL_TAG, KLTracker
from ensemble_rl.algorithms.losses import PPOTargets, compute_ppo_loss
from ensemble_rl.algorithms.lr_schedule import TrainingProgress, adapt_to_kl, compute_linear_rate
from ensemble_rl.algorithms.optimization import (
    MetricAccumulator,
    Metrics,
    SampleMetrics,
    load_optimizer_state,
    shuffle_minibatches,
)
from ensemble_rl.algorithms.static_step import StaticStep
from ensemble_rl.config.ppo_settings import PPOSettings
from ensemble_rl.models import gaussian
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.base import Prediction
from ensemble_rl.models.builder import load_network
from ensemble_rl.models.chunking import split_into_chunks
from ensemble_rl.models.warm_start import load_policies
from ensemble_rl.rollout import batches
from ensemble_rl.rollout.batches import Minibatch, Role, Sequences
from ensemble_rl.rollout.collector import Actor, RolloutCollector
from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.rollout.returns import compute_explained_variance, standardize
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict

# The settings in the loss that `set_param` and PBT can change.
_TUNABLE_LOSS_SETTINGS = ("e_clip", "critic_coef", "entropy_coef", "bounds_loss_coef")


class PPO:
    """Trains one network on its environments of a rollout.

    A subclass overrides up to three methods: `build_sequences` (what it trains on), `compute_loss`
    and `after_update`.
    """

    collector_class: type[RolloutCollector] = RolloutCollector
    has_static_loss = True
    """Whether `compute_loss` reads only tensors and fixed settings, so that it can be compiled and
    replayed. It is not inherited: a subclass that does not set it runs eagerly."""

    def __init__(
        self,
        settings: PPOSettings,
        model: ActorCritic,
        optimizer: torch.optim.Optimizer,
        blocks: EnvBlocks,
        num_privileged: int = 0,
        envs: slice = slice(None),
    ) -> None:
        """`blocks` assigns the model's policies to `envs`, its range of the environments."""
        self.settings = settings
        self.model = model
        self.blocks = blocks
        self.optimizer = optimizer
        self.optimizer_steps = 0
        self.learning_rate = torch.tensor(settings.learning_rate, device=model.log_std.device)
        optimizer.param_groups[0]["lr"] = self.learning_rate
        self.central_value: CentralValueTrainer | None = None
        acting_model = model
        if num_privileged:
            central_settings = settings.central_value_config
            self.central_value = CentralValueTrainer(model, num_privileged, central_settings)
            acting_model = cast(ActorCritic, self.central_value.actor_critic)
        self.actor = Actor(acting_model, envs, blocks.policy_of_env)
        self.static_step = self.create_static_step(optimizer)

    def create_static_step(self, optimizer: torch.optim.Optimizer) -> StaticStep:
        # rl-games' layers may read tensors on the host, and may have dropout or batch statistics.
        is_static = vars(type(self)).get("has_static_loss") and isinstance(self.model, ActorCritic)
        if not is_static:
            return StaticStep(optimizer, compiles=False, captures=False)
        return StaticStep(optimizer, self.model.compiled, self.settings.cuda_graphs is not False)

    def update(self, rollout: Rollout, progress: TrainingProgress) -> Metrics:
        """Train on one rollout."""
        settings = self.settings
        self.apply_linear_schedule(progress)
        sequences = self.normalize_targets(self.build_sequences(rollout))
        stored = self.static_step.store_sequences(sequences)
        kl_tracker = KLTracker(rollout, stored, settings.kl_from, self.static_step.store)
        constants = tuple(getattr(settings, key) for key in _TUNABLE_LOSS_SETTINGS)

        def compute_minibatch_loss(indices: Tensor) -> tuple[Tensor, SampleMetrics]:
            batch = batches.gather_minibatch(rollout, stored.select(indices))
            prediction = self.predict(batch, batch.sequences.policy)
            log_prob = gaussian.compute_log_prob(batch.actions, prediction.mean, prediction.log_std)
            loss, metrics = self.compute_loss(batch, prediction, log_prob)
            return loss, {**metrics, **kl_tracker.update(indices, batch, prediction)}

        update_metrics = MetricAccumulator()
        for _ in range(settings.mini_epochs):
            epoch_metrics = MetricAccumulator()
            for indices in shuffle_minibatches(sequences.valid, settings.effective_minibatch_size):
                step_metrics = self.static_step.run(
                    compute_minibatch_loss, indices, stored.valid, settings.max_grad_norm, constants
                )
                self.optimizer_steps += 1
                epoch_metrics.merge(step_metrics)
                if settings.schedule_type == "legacy":
                    self._adapt_learning_rate(step_metrics)
            if settings.schedule_type == "standard":
                self._adapt_learning_rate(epoch_metrics)
            update_metrics.merge(epoch_metrics)

        return self.finish_update(rollout, sequences, progress, update_metrics.compute_means())

    def build_sequences(self, rollout: Rollout) -> list[Sequences]:
        """Return the groups of sequences to train on. The first is the on-policy group."""
        settings = self.settings
        on_policy = batches.build_on_policy_sequences(
            rollout,
            self.actor,
            self.compute_rewards(rollout),
            settings.gamma,
            settings.tau,
            settings.value_target_steps,
        )
        return [on_policy]

    def compute_rewards(self, rollout: Rollout) -> Tensor:
        """Return the rewards [H, n] of the on-policy sequences."""
        return rollout.rewards[:, self.actor.envs]

    def compute_loss(
        self, batch: Minibatch, prediction: Prediction, log_prob: Tensor
    ) -> tuple[Tensor, SampleMetrics]:
        """Return the loss of each sample [L, S], and metrics to log.

        `log_prob` [L, S] is that of the stored actions under `prediction`.
        """
        sequences = batch.sequences
        targets = PPOTargets(
            batch.behavior_log_prob,
            sequences.advantage,
            sequences.old_value,
            sequences.value_target,
            sequences.log_clip_center,
        )
        loss, terms = compute_ppo_loss(
            log_prob,
            prediction.mean,
            prediction.log_std,
            prediction.value,
            targets,
            self.settings,
            self.get_entropy_coef(sequences.policy),
            self.critic_coef,
        )
        return loss, {tag: (term, sequences.valid) for tag, term in terms.items()}

    def after_update(self, rollout: Rollout, diagnostics: Mapping[str, float]) -> Metrics:
        """Run once per iteration, after `update` and any evolution step.

        `diagnostics` holds the `ensemble/*` metrics, in the iterations that measure them.
        """
        return {}

    def get_entropy_coef(self, policy: Tensor) -> Tensor | float:
        """Return the entropy coefficient of the policy IDs `policy` [S]."""
        return self.settings.entropy_coef

    @property
    def critic_coef(self) -> float:
        """The weight of the network's own value head, which is optional beside a central value."""
        is_trained = self.settings.use_experimental_cv or not self.central_value
        return self.settings.critic_coef if is_trained else 0.0

    def predict(self, batch: Minibatch, policy: Tensor) -> Prediction:
        """Run the model on a minibatch, under the policy IDs `policy` [S]."""
        forward = self.central_value.actor_critic.run_actor if self.central_value else self.model
        return forward(batch.observations, policy, batch.state, batch.resets)

    def apply_linear_schedule(self, progress: TrainingProgress) -> None:
        settings = self.settings
        if settings.lr_schedule == "linear":
            self.learning_rate.fill_(compute_linear_rate(settings.learning_rate, progress.fraction))

    def normalize_targets(self, groups: list[Sequences]) -> Sequences:
        """Concatenate the groups, normalize their values and standardize their advantages."""
        normalizer = self.model.value_mean_std
        if self.settings.normalize_value:
            on_policy = groups[0]  # It has each collected row once, however often it is relabeled.
            normalizer.update(on_policy.value_target.flatten(), on_policy.valid.flatten())
        sequences = batches.concatenate_sequences(groups)
        advantage = sequences.advantage
        if self.settings.normalize_advantage:
            advantage = standardize(advantage, sequences.valid * sequences.sample_weight)
        return sequences._replace(
            advantage=advantage,
            old_value=normalizer(sequences.old_value),
            value_target=normalizer(sequences.value_target),
        )

    def finish_update(
        self,
        rollout: Rollout,
        sequences: Sequences,
        progress: TrainingProgress,
        policy_metrics: Mapping[str, Tensor],
    ) -> Metrics:
        """Train the central value, update the observation statistics, and return all metrics."""
        metrics: Metrics = {**policy_metrics, "info/optimiser_steps": self.optimizer_steps}
        if self.central_value:
            num_envs = self.blocks.num_envs
            metrics.update(self.central_value.update(rollout, sequences, num_envs, progress))
        if self.settings.use_diagnostics:
            metrics.update(self._compute_value_diagnostics(sequences))
        # Last, so that the update normalized the observations exactly as the rollout did.
        observations = rollout.observations[:-1, self.actor.envs]
        valid = rollout.valid[:, self.actor.envs]
        for steps in split_into_chunks(rollout.horizon, valid.shape[1], valid.device):
            self.actor.model.update_input_statistics(
                observations[steps].flatten(0, 1), valid[steps].flatten()
            )
        return metrics

    def get_networks(self) -> list[nn.Module]:
        """Return every network that is trained."""
        return [self.actor.model]

    def set_hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Change fields of `settings` between iterations."""
        self.settings = replace(self.settings, **values)

    def state_dict(self) -> StateDict:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "optimizer_steps": self.optimizer_steps,
            "critic": self.central_value and self.central_value.state_dict(),
        }

    def load_weights(self, state: StateDict, policy: int | None = None) -> None:
        """Load only the networks and normalizers of any algorithm's `state_dict`."""
        critic = self.central_value.actor_critic.critic if self.central_value else None
        load_policies(self.model, critic, state, policy)

    def load_state_dict(self, state: StateDict) -> None:
        load_network(self.model, state["model"])
        self.learning_rate.copy_(load_optimizer_state(self.optimizer, state["optimizer"]))
        self.optimizer_steps = state["optimizer_steps"]
        if state["critic"] is not None and self.central_value:
            self.central_value.load_state_dict(state["critic"])

    def apply_changed_settings(self, changed_keys: Container[str]) -> None:
        """Replace the loaded state that derives from the previous value of a setting.

        `changed_keys` are the dotted keys of `settings` that had other values in the checkpoint.
        """
        if "learning_rate" in changed_keys or self.settings.lr_schedule in ("constant", None):
            self.learning_rate.fill_(self.settings.learning_rate)

    def _adapt_learning_rate(self, metrics: MetricAccumulator) -> None:
        settings = self.settings
        if settings.lr_schedule == "adaptive":
            tag = ROLLOUT_KL_TAG if settings.kl_from == "rollout" else EPOCH_KL_TAG
            adapt_to_kl(self.learning_rate, metrics.compute_means()[tag], settings.kl_threshold)

    def _compute_value_diagnostics(self, sequences: Sequences) -> Metrics:
        on_policy_mask = sequences.valid & (sequences.role == Role.ON_POLICY)
        normalizer = self.model.value_mean_std
        return {
            "diagnostics/exp_var": compute_explained_variance(
                sequences.old_value, sequences.value_target, on_policy_mask
            ),
            "diagnostics/rms_value/mean": normalizer.mean.float(),
            "diagnostics/rms_value/var": normalizer.variance.float(),
        }
