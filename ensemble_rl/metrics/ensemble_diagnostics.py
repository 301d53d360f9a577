"""Divergences between the policies of an ensemble (the CPO paper's sections 7.2 and 7.3)."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor

from ensemble_rl.models import gaussian
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.rollout.collector import Actor
from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.rollout.relabeling import compute_log_ratio, replay_sequences
from ensemble_rl.rollout.storage import Rollout, gather_rows
from ensemble_rl.utils.distributed import all_reduce_sum
from ensemble_rl.utils.state_dict import StateDict

_MAX_LOG_RATIO = 80.0  # Keeps the deviation within the range of TensorBoard's fp32.


class EnsembleDiagnostics:
    """Runs between a rollout and its update. It has its own generator, so training is unchanged."""

    def __init__(self, rollout: Rollout, blocks: EnvBlocks) -> None:
        self._rollout = rollout
        self._blocks = blocks
        self._generator = torch.Generator().manual_seed(0)
        # The KL matrix evaluates every policy on every policy's sample, within the cost of one
        # rollout. If one sequence per policy exceeds that, the matrix is computed less often.
        sequence_count = rollout.num_envs * rollout.horizon // rollout.sequence_length
        pair_count = blocks.num_policies**2
        self._sequences_per_policy = max(1, sequence_count // pair_count)
        self.calls_per_matrix = -(-pair_count // sequence_count)
        self._call_count = 0

    def compute_importance_metrics(self, actors: Sequence[Actor], leader: int) -> dict[str, float]:
        """Return the ESS rate and the mean |1 - w| of the weights w = pi_leader / pi_behavior.

        They use the whole rollout: a sample would miss rare large weights, and overstate the ESS.
        """
        rollout = self._rollout
        blocks = self._blocks
        followers = (policy for policy in range(blocks.num_policies) if policy != leader)
        starts = rollout.get_sequence_starts(blocks.get_envs(*followers))
        model, policy_ids = _find_policy(actors, leader, starts)
        log_weights = torch.cat(
            [
                compute_log_ratio(rollout, rows, prediction)[gather_rows(rollout.valid, rows)]
                for rows, prediction in replay_sequences(rollout, model, starts, policy_ids)
            ]
        )
        weights = log_weights.double().clamp(max=_MAX_LOG_RATIO).exp()
        terms = (torch.ones_like(weights), weights, weights.square(), (1 - weights).abs())
        leader_rows = rollout.valid[:, blocks.ranges[leader]].sum().double()
        sums = all_reduce_sum(torch.cat((torch.stack(terms).sum(1), leader_rows[None])))
        count, weight_sum, square_sum, deviation_sum, leader_count = sums.tolist()
        if not count:
            return {}
        # The leader's own rows have weight 1.
        denominator = (count + leader_count) * (square_sum + leader_count) + 1e-300
        return {
            "ensemble/is_deviation": deviation_sum / count,
            "ensemble/ess_rate": (weight_sum + leader_count) ** 2 / denominator,
        }

    def compute_kl_matrix_if_due(self, actors: Sequence[Actor]) -> np.ndarray | None:
        is_due = self._call_count % self.calls_per_matrix == 0
        self._call_count += 1
        return self.compute_kl_matrix(actors) if is_due else None

    def compute_kl_matrix(self, actors: Sequence[Actor]) -> np.ndarray:
        """Return [M, M]: the mean KL(pi_i || pi_j) on states that policy i visited."""
        rollout = self._rollout
        num_policies = self._blocks.num_policies
        starts = torch.cat([self._sample_sequences(policy) for policy in range(num_policies)])
        rows = rollout.get_sequence_rows(starts)
        behavior_mean = gather_rows(rollout.means, rows)
        behavior_log_std = rollout.log_std[rollout.get_behavior_policy(starts)]
        valid = gather_rows(rollout.valid, rows).unflatten(1, (num_policies, -1))
        shared_weights = actors[0].model.prepare_weights() if len(actors) == 1 else None
        columns = []
        for policy in range(num_policies):
            model, policy_ids = _find_policy(actors, policy, starts)
            chunks = replay_sequences(rollout, model, starts, policy_ids, weights=shared_weights)
            mean = torch.cat([prediction.mean for _, prediction in chunks], 1)
            kl = gaussian.compute_kl(behavior_mean, behavior_log_std, mean, rollout.log_std[policy])
            columns.append((kl.view_as(valid) * valid).sum((0, 2)))
        counts = all_reduce_sum(valid.sum((0, 2))).clamp(min=1)
        matrix = all_reduce_sum(torch.stack(columns, 1)) / counts[:, None]
        return matrix.fill_diagonal_(0).cpu().numpy()

    def state_dict(self) -> StateDict:
        return {"generator": self._generator.get_state(), "call_count": self._call_count}

    def load_state_dict(self, state: StateDict) -> None:
        self._generator.set_state(state["generator"])
        self._call_count = state["call_count"]

    def _sample_sequences(self, policy: int) -> Tensor:
        starts = self._rollout.get_sequence_starts(self._blocks.get_envs(policy))
        order = torch.randperm(len(starts), generator=self._generator)
        return starts[order[: self._sequences_per_policy]]


def find_nearest_policies(matrix: np.ndarray) -> np.ndarray:
    """Return the column of each row's smallest off-diagonal KL."""
    return (matrix + np.diag(np.full(len(matrix), np.inf))).argmin(1)


def summarize_kl(matrix: np.ndarray, leader: int) -> dict[str, float]:
    is_follower = np.arange(len(matrix)) != leader
    return {
        "ensemble/kl_to_leader": matrix[is_follower, leader].mean(),
        "ensemble/nearest_is_leader": (find_nearest_policies(matrix)[is_follower] == leader).mean(),
    }


def _find_policy(
    actors: Sequence[Actor], policy: int, starts: Tensor
) -> tuple[ActorCritic, Tensor]:
    """Return the network that holds `policy`, and its ID in that network once per sequence."""
    if len(actors) > 1:
        return actors[policy].model, torch.zeros_like(starts)
    return actors[0].model, torch.full_like(starts, policy)
