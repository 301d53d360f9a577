"""Evaluates a rollout under other policy IDs, and at the final observations of time-outs.

As in training, each sequence starts from the LSTM state that the behavior policy had there.
"""

from __future__ import annotations

from typing import Iterator

import torch
from torch import Tensor

from ensemble_rl.models import gaussian
from ensemble_rl.models.actor_critic import ActorCritic, ActorCriticWeights
from ensemble_rl.models.base import Prediction
from ensemble_rl.models.chunking import predict_in_chunks, split_into_chunks
from ensemble_rl.rollout.storage import Rollout, gather_rows


@torch.no_grad()
def replay_sequences(
    rollout: Rollout,
    model: ActorCritic,
    starts: Tensor,
    policy: Tensor,
    steps: int | None = None,
    weights: ActorCriticWeights | None = None,
) -> Iterator[tuple[Tensor, Prediction]]:
    """Run the sequences that begin at `starts` [S] under the policy IDs `policy` [S].

    Yields each chunk's rows [steps, s] and its prediction.
    """
    weights = weights or model.prepare_weights()
    steps = steps or rollout.sequence_length
    for chunk in split_into_chunks(len(starts), steps, starts.device):
        rows = rollout.get_sequence_rows(starts[chunk], steps)
        observations = gather_rows(rollout.observations, rows)
        resets = gather_rows(rollout.resets, rows)
        state = rollout.get_initial_state(starts[chunk])
        yield rows, model(observations, policy[chunk], state, resets, weights)


def compute_log_ratio(rollout: Rollout, rows: Tensor, prediction: Prediction) -> Tensor:
    """Compute log pi(a|s) - log pi_behavior(a|s) for the actions taken in `rows`."""
    actions = gather_rows(rollout.actions, rows)
    log_prob = gaussian.compute_log_prob(actions, prediction.mean, prediction.log_std)
    return log_prob - gather_rows(rollout.log_probs, rows)


@torch.no_grad()
def evaluate_relabeled(
    rollout: Rollout, model: ActorCritic, envs: Tensor, policy: Tensor, with_ratios: bool
) -> tuple[Tensor, Tensor | None]:
    """Evaluate every step of `envs` [n] under the policy IDs `policy` [n].

    Returns the values [H + 1, n] and, if `with_ratios`, the log ratios [L, S].
    """
    weights = model.prepare_weights()
    sequences_per_env = rollout.horizon // rollout.sequence_length
    starts = rollout.get_sequence_starts(envs)
    policy_ids = policy.repeat(sequences_per_env)
    value_chunks = []
    ratio_chunks = []
    for rows, prediction in replay_sequences(rollout, model, starts, policy_ids, None, weights):
        value_chunks.append(prediction.value.clone())  # A view would keep the chunk's means alive.
        if with_ratios:
            ratio_chunks.append(compute_log_ratio(rollout, rows, prediction))
    by_sequence = torch.cat(value_chunks, 1).unflatten(1, (sequences_per_env, -1))
    values = by_sequence.transpose(0, 1).flatten(0, 1)  # [H, n]

    last_rows = envs + rollout.horizon * rollout.num_envs
    last_chunks = replay_sequences(rollout, model, last_rows, policy, 1, weights)
    last_values = torch.cat([prediction.value for _, prediction in last_chunks], 1)
    values = model.value_mean_std.denormalize(torch.cat((values, last_values)))
    return values, torch.cat(ratio_chunks, 1) if with_ratios else None


@torch.no_grad()
def compute_time_out_values(
    rollout: Rollout, model: ActorCritic, envs: Tensor, policy: Tensor
) -> Tensor:
    """Return [H, n]: the final observation's value where `envs` [n] timed out, and 0 elsewhere.

    Only sequences with a time-out are evaluated, at the cost of one host synchronization.
    """
    values = rollout.values.new_zeros(rollout.horizon, len(envs))
    if rollout.final_observations is None:
        return values
    steps, columns = rollout.time_outs[:, envs].nonzero(as_tuple=True)
    if not len(steps):
        return values

    offsets = steps % rollout.sequence_length
    last_rows = steps * rollout.num_envs + envs[columns]
    starts = last_rows - offsets * rollout.num_envs
    # Replay each sequence with the final observation in place of the next episode's first.
    rows = rollout.get_sequence_rows(starts, rollout.sequence_length + 1)
    observations = gather_rows(rollout.observations, rows)
    resets = gather_rows(rollout.resets, rows)
    final_index = (offsets + 1, torch.arange(len(steps), device=steps.device))
    observations[final_index] = gather_rows(rollout.final_observations, last_rows)
    resets[final_index] = False
    state = rollout.get_initial_state(starts)
    prediction = predict_in_chunks(model, observations, policy[columns], state, resets)
    values[steps, columns] = model.value_mean_std.denormalize(prediction.value[final_index])
    return values
