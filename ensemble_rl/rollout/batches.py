"""Training data: sequences of the rollout, each with a policy ID, advantages and value targets.

A relabeled sequence is an index and an ID. Its observations and actions are not copied.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.rollout import returns
from ensemble_rl.rollout.collector import Actor
from ensemble_rl.rollout.relabeling import compute_time_out_values, evaluate_relabeled
from ensemble_rl.rollout.storage import Rollout, gather_rows


class Role:
    """Why a sequence is trained on. In compiled code, a tensor never equals an enum member."""

    ON_POLICY = 0
    """A policy's own experience."""
    OFF_POLICY = 1
    """A follower's experience, under the leader's ID."""
    COUPLING = 2
    """The leader's experience, under a follower's ID."""


class Sequences(NamedTuple):
    """S sequences of L steps. The last axis of every field is S."""

    starts: Tensor  # [S], the first row in the rollout
    policy: Tensor  # [S]
    role: Tensor  # [S]
    sample_weight: Tensor  # [S]
    valid: Tensor  # [L, S]
    advantage: Tensor  # [L, S]
    old_value: Tensor  # [L, S]
    value_target: Tensor  # [L, S]
    log_clip_center: Tensor  # [L, S], 0 or log mu of the EPO paper's Eq. 4

    def select(self, indices: Tensor) -> Sequences:
        return Sequences(*(field.index_select(-1, indices) for field in self))

    def pad(self, multiple: int) -> Sequences:
        """Append invalid sequences, up to a multiple of `multiple`."""
        padding = (0, -len(self.starts) % multiple)
        return Sequences(*(torch.nn.functional.pad(field, padding) for field in self))


class Minibatch(NamedTuple):
    """Sequences with their rollout data. The behavior policy is the one that acted."""

    sequences: Sequences
    observations: Tensor  # [L, S, observations]
    resets: Tensor  # [L, S]
    state: LstmState
    actions: Tensor  # [L, S, actions]
    behavior_mean: Tensor  # [L, S, actions]
    behavior_log_std: Tensor  # [S, actions]
    behavior_log_prob: Tensor  # [L, S]


def build_on_policy_sequences(
    rollout: Rollout,
    actor: Actor,
    rewards: Tensor,
    gamma: float,
    gae_lambda: float,
    value_target_steps: int | None,
) -> Sequences:
    """Build the actor's own sequences, with GAE advantages of `rewards` [H, n].

    The value target is the n-step return if `value_target_steps` is set, and otherwise GAE's.
    """
    envs = torch.arange(rollout.num_envs, device=rewards.device)[actor.envs]
    values = rollout.values[:, actor.envs]
    dones = rollout.dones[:, actor.envs]
    valid = rollout.valid[:, actor.envs]
    final_values = compute_time_out_values(rollout, actor.model, envs, actor.policy)
    td_errors = returns.compute_td_errors(rewards, values, final_values, dones, gamma)
    advantages = returns.compute_gae(td_errors, dones, valid, gamma * gae_lambda)
    residuals = advantages
    if value_target_steps:
        residuals = returns.compute_n_step_advantages(
            td_errors, dones, valid, gamma, value_target_steps
        )
    return _split_into_sequences(
        rollout, envs, actor.policy, Role.ON_POLICY, advantages, values[:-1], residuals
    )


def build_relabeled_sequences(
    rollout: Rollout,
    model: ActorCritic,
    envs: Tensor,
    policy: Tensor,
    role: int,
    gamma: float,
    center_clip: bool = False,
) -> Sequences:
    """Build the sequences of `envs` [n] under other policy IDs [n], with one-step advantages.

    A longer return would depend on the behavior policy's later actions. `center_clip` moves the
    center of the clip range from 1 to the current importance ratio.
    """
    values, log_ratios = evaluate_relabeled(rollout, model, envs, policy, center_clip)
    final_values = compute_time_out_values(rollout, model, envs, policy)
    advantages = returns.compute_td_errors(
        rollout.rewards[:, envs], values, final_values, rollout.dones[:, envs], gamma
    )
    sequences = _split_into_sequences(
        rollout, envs, policy, role, advantages, values[:-1], advantages
    )
    return sequences if log_ratios is None else sequences._replace(log_clip_center=log_ratios)


def concatenate_sequences(groups: Sequence[Sequences]) -> Sequences:
    return Sequences(*(torch.cat(fields, -1) for fields in zip(*groups)))


def gather_minibatch(rollout: Rollout, sequences: Sequences) -> Minibatch:
    """Gather the observations, actions and behavior policy of `sequences` from the rollout."""
    rows = rollout.get_sequence_rows(sequences.starts)
    behavior_policy = rollout.get_behavior_policy(sequences.starts)
    return Minibatch(
        sequences=sequences,
        observations=gather_rows(rollout.observations, rows),
        resets=gather_rows(rollout.resets, rows),
        state=rollout.get_initial_state(sequences.starts),
        actions=gather_rows(rollout.actions, rows),
        behavior_mean=gather_rows(rollout.means, rows),
        behavior_log_std=rollout.log_std.index_select(0, behavior_policy),
        behavior_log_prob=gather_rows(rollout.log_probs, rows),
    )


def _split_into_sequences(
    rollout: Rollout,
    envs: Tensor,
    policy: Tensor,
    role: int,
    advantages: Tensor,
    values: Tensor,
    value_residuals: Tensor,
) -> Sequences:
    """Arrange tensors [H, n] as sequences. The value target is `values + value_residuals`."""

    def arrange(steps: Tensor) -> Tensor:
        """Convert [H, n] to [L, H / L * n], in the order of `get_sequence_starts`."""
        return steps.unflatten(0, (-1, rollout.sequence_length)).transpose(0, 1).flatten(1)

    starts = rollout.get_sequence_starts(envs)
    return Sequences(
        starts=starts,
        policy=policy.repeat(rollout.horizon // rollout.sequence_length),
        role=torch.full_like(starts, role),
        sample_weight=values.new_ones(len(starts)),
        valid=arrange(rollout.valid[:, envs]),
        advantage=arrange(advantages),
        old_value=arrange(values),
        value_target=arrange(values + value_residuals),
        log_clip_center=values.new_zeros(rollout.sequence_length, len(starts)),
    )
