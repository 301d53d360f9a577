"""The KL divergences that an update logs, and adapts its learning rate to."""

from __future__ import annotations

from typing import Callable, Sequence

import torch
from torch import Tensor

from ensemble_rl.algorithms.optimization import SampleMetrics
from ensemble_rl.models import gaussian
from ensemble_rl.models.base import Prediction
from ensemble_rl.rollout.batches import Minibatch, Role, Sequences
from ensemble_rl.rollout.storage import Rollout, gather_rows

ROLLOUT_KL_TAG = "info/kl"
EPOCH_KL_TAG = "info/kl_per_pass"


class KLTracker:
    """Measures the policy's KL from the behavior policy, and from the previous mini-epoch.

    rl-games adapts its learning rate to the second, so published values of `kl_threshold` refer to
    that one. The first is several times larger.
    """

    def __init__(
        self,
        rollout: Rollout,
        sequences: Sequences,
        kl_from: str,
        store: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    ) -> None:
        """`store` moves the tracker's state to the buffers that the optimizer step reads."""
        self._includes_off_policy = kl_from == "with_off_policy"
        # The latest Gaussian of each sample, which is at first the behavior policy's.
        rows = rollout.get_sequence_rows(sequences.starts).t()
        mean = gather_rows(rollout.means, rows)  # [S, L, actions]
        log_std = rollout.log_std[rollout.get_behavior_policy(sequences.starts)]
        self._mean, self._log_std = store((mean, log_std))

    @torch.no_grad()
    def update(self, indices: Tensor, batch: Minibatch, prediction: Prediction) -> SampleMetrics:
        """Return both KLs of the sequences `indices`, and store `prediction` for the next epoch."""
        mean = prediction.mean
        log_std = prediction.log_std
        previous_mean = self._mean.index_select(0, indices).transpose(0, 1)
        previous_log_std = self._log_std.index_select(0, indices)
        self._mean[indices] = mean.transpose(0, 1)
        self._log_std[indices] = log_std

        sequences = batch.sequences
        on_policy_mask = sequences.valid & (sequences.role == Role.ON_POLICY)
        epoch_mask = on_policy_mask
        if self._includes_off_policy:
            # In the first mini-epoch, off-policy samples add the KL from a follower to the leader.
            epoch_mask = sequences.valid & (sequences.role != Role.COUPLING)
        rollout_kl = gaussian.compute_kl(batch.behavior_mean, batch.behavior_log_std, mean, log_std)
        epoch_kl = gaussian.compute_kl(previous_mean, previous_log_std, mean, log_std)
        return {ROLLOUT_KL_TAG: (rollout_kl, on_policy_mask), EPOCH_KL_TAG: (epoch_kl, epoch_mask)}
