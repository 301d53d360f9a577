"""A rollout as one flat batch, and the evaluation of stacked policies on it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ensemble_rl.algorithms.losses import PPOTargets, compute_surrogate_loss
from ensemble_rl.models import gaussian
from ensemble_rl.models.chunking import split_into_chunks
from ensemble_rl.models.normalization import normalize_inputs
from ensemble_rl.models.stacked import StackedActorCritic, StackedMlp
from ensemble_rl.rollout.batches import Sequences
from ensemble_rl.rollout.storage import Rollout, gather_rows
from ensemble_rl.utils import distributed


class FlatBatch(NamedTuple):
    """R samples. The old policy is the incumbent, which collected them."""

    inputs: Tensor  # [R, observations], normalized
    sample_weight: Tensor  # [R], sums to 1 over all ranks and is 0 for an invalid sample
    actions: Tensor  # [R, actions]
    old_mean: Tensor  # [R, actions]
    old_log_std: Tensor  # [actions]
    old_log_prob: Tensor  # [R]
    advantage: Tensor  # [R]
    old_value: Tensor  # [R]
    value_target: Tensor  # [R]

    def average(self, values: Tensor) -> Tensor:
        """Average `values` [..., R] over the valid samples of all ranks."""
        return distributed.all_reduce_sum(values @ self.sample_weight)

    def gather_targets(self, rows: Tensor) -> PPOTargets:
        return PPOTargets(
            self.old_log_prob[rows],
            self.advantage[rows],
            self.old_value[rows],
            self.value_target[rows],
        )


class Gaussians(NamedTuple):
    mean: Tensor  # [K, R, actions]
    log_std: Tensor  # [K, 1, actions]


def build_flat_batch(
    model: StackedActorCritic, rollout: Rollout, sequences: Sequences
) -> FlatBatch:
    rows = rollout.get_sequence_rows(sequences.starts).flatten()
    valid = sequences.valid.flatten()
    observations = gather_rows(rollout.observations, rows)[:, : model.num_observations]
    return FlatBatch(
        inputs=normalize_inputs(observations, model.get_input_scaling()),
        sample_weight=valid / distributed.all_reduce_sum(valid.sum()).clamp(min=1),
        actions=gather_rows(rollout.actions, rows),
        old_mean=gather_rows(rollout.means, rows),
        old_log_std=rollout.log_std[0],
        old_log_prob=gather_rows(rollout.log_probs, rows),
        advantage=sequences.advantage.flatten(),
        old_value=sequences.old_value.flatten(),
        value_target=sequences.value_target.flatten(),
    )


def run_actor(actor: StackedMlp, parameters: Tensor, inputs: Tensor) -> tuple[Gaussians, Tensor]:
    """Run `parameters` [K, P] on inputs [K, B, observations], or on shared ones [B, observations].

    Also returns the last output [K, B], which is the value if there is no separate critic.
    """
    layers, (log_std,) = actor.unpack_parameters(parameters)
    outputs = actor.run_layers(layers, inputs.expand(len(parameters), -1, -1))
    return Gaussians(outputs[..., : log_std.shape[2]], log_std), outputs[..., -1]


def compute_gaussians(actor: StackedMlp, parameters: Tensor, inputs: Tensor) -> Gaussians:
    return run_actor(actor, parameters, inputs)[0]


def evaluate_policies(actor: StackedMlp, parameters: Tensor, batch: FlatBatch) -> Gaussians:
    """Run `parameters` [K, P] on the whole batch, in chunks."""
    chunks = split_into_chunks(len(batch.inputs), len(parameters), parameters.device)
    results = [compute_gaussians(actor, parameters, batch.inputs[chunk]) for chunk in chunks]
    return Gaussians(torch.cat([result.mean for result in results], 1), results[0].log_std)


def compute_kl_from_incumbent(policies: Gaussians, batch: FlatBatch) -> Tensor:
    """Return the mean KL(incumbent || policy) of each policy, as [K]."""
    return batch.average(gaussian.compute_kl(batch.old_mean, batch.old_log_std, *policies))


def compute_surrogate(policies: Gaussians, batch: FlatBatch, clip: float) -> Tensor:
    """Return the clipped surrogate objective of each policy, as [K]. Higher is better."""
    log_prob = gaussian.compute_log_prob(batch.actions, *policies)
    losses = compute_surrogate_loss(log_prob, batch.old_log_prob, batch.advantage, clip)
    return -batch.average(losses)
