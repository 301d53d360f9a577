"""Collects one horizon of experience from every environment, with no host synchronization."""

from __future__ import annotations

from functools import partial
from typing import Callable, NamedTuple, Sequence, cast

import torch
from torch import Tensor

from ensemble_rl.envs.base import StepInfo, StepResult, VecEnv
from ensemble_rl.models import gaussian
from ensemble_rl.models.actor_critic import ActorCritic, ActorCriticWeights
from ensemble_rl.models.chunking import predict_in_chunks, split_into_chunks
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.models.normalization import normalize_inputs
from ensemble_rl.models.stacked import StackedActorCritic
from ensemble_rl.rollout.nan_filter import replace_non_finite
from ensemble_rl.rollout.storage import Rollout


class Actor(NamedTuple):
    """A network and the environments it acts in. An ensemble has one, and a population many."""

    model: ActorCritic
    envs: slice
    policy: Tensor
    """[n]: the ID, within the network, of the policy that acts in each environment."""


class RolloutCollector:
    """Resets the environments when it is built, and fills the rollout on each `collect`."""

    def __init__(
        self, rollout: Rollout, actors: Sequence[Actor], env: VecEnv, bootstrap_time_outs: bool
    ) -> None:
        self._rollout = rollout
        self._actors = actors
        self._bootstrap_time_outs = bootstrap_time_outs
        for buffer in rollout.get_carried_buffers().values():
            buffer[-1].zero_()
        rollout.observations[-1] = replace_non_finite(env.reset())
        # Views, created once: with few environments, indexing would cost more than the copies.
        self._step_views = list(
            zip(
                rollout.observations[1:],
                rollout.rewards,
                rollout.dones,
                rollout.valid,
                rollout.resets[1:],
            )
        )
        self._time_out_views: list[tuple[Tensor, Tensor]] = []
        wrap_in_graph = env.create_graph_wrapper()
        self._inference_calls = [
            wrap_in_graph(partial(self._run_inference, t)) for t in range(rollout.horizon + 1)
        ]

    @torch.no_grad()
    def collect(self, step_envs: Callable[[Tensor], StepResult]) -> None:
        """Run the policies for H steps. `step_envs` has the signature of `VecEnv.step`."""
        rollout = self._rollout
        for buffer in rollout.get_carried_buffers().values():
            buffer[0] = buffer[-1]
        rollout.log_std.copy_(torch.cat([actor.model.log_std for actor in self._actors]))
        log_std = rollout.log_std[rollout.policy_of_env]
        rollout.actions.normal_().mul_(log_std.exp())  # Each step adds its means to this noise.
        rollout.valid.fill_(True)
        rollout.episode_metrics.clear()

        for t, (actions, means) in enumerate(zip(rollout.actions, rollout.means)):
            self._inference_calls[t]()
            self._store_step(t, *step_envs(actions.add_(means)))
        self._inference_calls[-1]()

        for model, envs, _ in self._actors:
            rollout.values[:, envs] = model.value_mean_std.denormalize(rollout.values[:, envs])
        rollout.log_probs.copy_(gaussian.compute_log_prob(rollout.actions, rollout.means, log_std))

    def _run_inference(self, t: int) -> None:
        # As graphs, all steps are captured in one rollout, so each reads the previous one's output.
        if t == 0:
            self._predict_step = self._build_step_predictor()
        self._predict_step(t)

    def _build_step_predictor(self) -> Callable[[int], None]:
        """Return a function of the step t that fills `means[t]`, and `values` by t = H."""
        weights = [actor.model.prepare_weights() for actor in self._actors]
        initial_states = [
            LstmState(*(buffer[0, actor.envs] for buffer in self._rollout.states))
            for actor in self._actors
        ]
        # A step keeps its input state, because it is repeated if its graph capture fails.
        states_by_step = {0: initial_states}

        def predict_step(t: int) -> None:
            states_by_step.pop(t - 1, None)
            inputs = zip(self._actors, weights, states_by_step[t])
            states_by_step[t + 1] = [self._predict(t, *arguments) for arguments in inputs]

        return predict_step

    def _predict(
        self, t: int, actor: Actor, weights: ActorCriticWeights, state: LstmState
    ) -> LstmState:
        """Store one actor's means and values at step t, and return its next LSTM state."""
        rollout = self._rollout
        model, envs, policy = actor
        if t % rollout.sequence_length == 0:
            for buffer, tensor in zip(rollout.states, state):
                buffer[t // rollout.sequence_length, envs] = tensor
        observations = rollout.observations[t : t + 1, envs]
        resets = rollout.resets[t : t + 1, envs]
        prediction = predict_in_chunks(model, observations, policy, state, resets, weights)
        rollout.values[t, envs] = prediction.value[0]
        if t < rollout.horizon:
            rollout.means[t, envs] = prediction.mean[0]
        return prediction.state

    def _store_step(
        self, t: int, observations: Tensor, rewards: Tensor, dones: Tensor, info: StepInfo
    ) -> None:
        rollout = self._rollout
        next_observations, step_rewards, step_dones, valid, next_resets = self._step_views[t]
        replace_non_finite(observations, out=next_observations)
        step_rewards.copy_(rewards)
        step_dones.copy_(dones)
        next_resets.copy_(step_dones)
        if "invalid" in info:
            torch.logical_not(info["invalid"], out=valid)
            next_resets.logical_or_(info["invalid"])
        if "diverged" in info:
            rollout.diverged[t] = info["diverged"]
        rollout.episode_metrics.append(info.get("episode", {}))
        if self._bootstrap_time_outs and "time_outs" in info:
            if not self._time_out_views:
                rollout.final_observations = torch.zeros_like(rollout.observations[1:])
                self._time_out_views = list(zip(rollout.time_outs, rollout.final_observations))
            time_outs, final_observations = self._time_out_views[t]
            time_outs.copy_(info["time_outs"])
            final_observations.copy_(info["final_observation"])


class SeparateCriticCollector(RolloutCollector):
    """Collects for an MLP actor with a separate critic.

    With few environments, call overhead dominates a step. So each step runs only the actor, and
    the critic evaluates the whole rollout at the end.
    """

    def _build_step_predictor(self) -> Callable[[int], None]:
        rollout = self._rollout
        model = cast(StackedActorCritic, self._actors[0].model)
        actor_layers, critic_layers, scaling = model.prepare_weights()
        critic = model.critic
        assert critic and critic_layers
        # Plain matrices take fewer calls than a stack of one.
        matrices = [(weight[0].t(), bias[0, :, 0]) for weight, bias in actor_layers]
        *hidden_layers, (head_weight, head_bias) = matrices
        observations = rollout.observations.unbind()
        means = rollout.means.unbind()
        activation = model.actor.activation
        dtype = hidden_layers[0][0].dtype

        def predict_step(t: int) -> None:
            if t < rollout.horizon:
                features = normalize_inputs(observations[t], scaling).type(dtype)
                for weight, bias in hidden_layers:
                    features = activation(torch.addmm(bias, features, weight))
                torch.addmm(head_bias, features.float(), head_weight, out=means[t])
                return
            rows = rollout.observations.flatten(0, 1)
            for chunk in split_into_chunks(len(rows), 1, rows.device):
                inputs = normalize_inputs(rows[None, chunk], scaling)
                rollout.values.view(-1)[chunk] = critic.run_layers(critic_layers, inputs).flatten()

        return predict_step
