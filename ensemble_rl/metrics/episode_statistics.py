"""Means over each policy's recent episodes: the return, the length and the task's metrics.

Logs, fitness and the choice of best.pth all read these.
"""

from __future__ import annotations

from typing import Mapping, Sequence

import torch
from torch import Tensor

from ensemble_rl.metrics.episode_estimator import EpisodeEstimator, Estimate
from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import StateDict, copy_to_cpu

# Longer bins would delay the means, and shorter ones take more memory while episodes are long.
_MAX_BIN_STEPS = 16


class EpisodeStatistics:
    """Accumulates the running episodes, and passes each one to its estimator when it ends."""

    def __init__(self, blocks: EnvBlocks, horizon: int, window_size: int) -> None:
        self._blocks = blocks
        self._window_size = window_size
        self.estimator = EpisodeEstimator(blocks, min(horizon, _MAX_BIN_STEPS), window_size)
        # [2, N]: the reward sums and the step counts of the running episodes, and of the rollout.
        self._running_totals = torch.zeros(2, blocks.num_envs, device=blocks.all_envs.device)
        self._rollout_totals = torch.zeros_like(self._running_totals)
        self.logged_policy = blocks.leader
        """The policy whose means are logged as the leader's."""
        self._next_logged_policy: tuple[int, int] | None = None  # And the time of its selection.
        self._replacement_times: dict[int, int] = {}
        # Each curriculum stage since `scored_stage`, and when it began. None is the reset.
        self._stages: list[tuple[float, int | None]] = []

    def update(
        self,
        rewards: Tensor,
        dones: Tensor,
        valid: Tensor,
        task_metrics: Sequence[Mapping[str, Tensor]],
        stage: float,
    ) -> None:
        """Add one rollout [H, N], which ended in this curriculum `stage`."""
        # An episode's total is the cumulative sum minus its value at the previous episode's end.
        # That is float64, or a large return would cost the next episode its precision.
        increments = torch.stack((rewards * valid, valid.float()))
        sums = torch.cat((-self._running_totals[:, None], increments), 1).double()
        sums[:, 1:] = sums[:, 1:].cumsum(1)
        steps = torch.arange(1, len(dones) + 1, device=dones.device)[:, None]
        last_end = (steps * dones).cummax(0).values  # 0 before the first end
        previous_end = torch.cat((torch.zeros_like(last_end[:1]), last_end[:-1]))
        totals = (sums[:, 1:] - sums.gather(1, previous_end.expand(2, -1, -1))).float()
        self._running_totals = totals[:, -1].masked_fill(dones[-1], 0)
        self._rollout_totals = increments.sum(1)

        metrics = {"return": totals[0], "length": totals[1]}
        for name in task_metrics[0]:
            metrics[name] = torch.stack([step[name] for step in task_metrics])
        self.estimator.add_rollout(metrics, dones, valid)
        self._update_stages(stage)

    def handle_truncation(self, mask: Tensor) -> None:
        """Discard the partial episodes in `mask` [N], which were reset between two rollouts."""
        self._running_totals.masked_fill_(mask, 0)
        self.estimator.start_episodes(mask)

    def handle_replacement(self, policy: int) -> None:
        """Discard the episodes that a policy has started, because it has been replaced."""
        self._replacement_times[policy] = self.estimator.time

    def follow_leader(self, leader: int) -> None:
        """Make `leader` the logged policy, once it has episodes that did not select it.

        PBT's leader has the highest of several noisy scores, which overestimates its true one.
        """
        if self._next_logged_policy:
            policy, time = self._next_logged_policy
            estimate = self.estimate_window(policy)
            if not estimate or estimate.start_time < time:
                return
            self.logged_policy = policy
        is_current = leader == self.logged_policy
        self._next_logged_policy = None if is_current else (leader, self.estimator.time)

    def is_replaced_since(self, policy: int, time: int) -> bool:
        return self._replacement_times.get(policy, time) > time

    @property
    def scored_stage(self) -> float:
        """The curriculum stage in which the episodes of `estimate` started."""
        return self._stages[0][0]

    def estimate(self, policy: int, episode_count: int) -> Estimate | None:
        """Average about `episode_count` recent episodes of one stage, or as many as there are."""
        times = [self._replacement_times.get(policy), *(time for _, time in self._stages[:1])]
        since = max((time for time in times if time is not None), default=None)
        return self.estimator.estimate(policy, episode_count, since)

    def estimate_window(self, policy: int) -> Estimate | None:
        """Return the estimate to log, once it has `window_size` episodes or all environments."""
        estimate = self.estimate(policy, self._window_size)
        is_large = estimate and estimate.episode_count >= self._window_size
        return estimate if is_large or self.estimator.covers_all_envs else None

    def compute_means(self, policy: int) -> dict[str, float]:
        """Return the means of `estimate_window`, or an empty dictionary."""
        estimate = self.estimate_window(policy)
        return estimate.means if estimate else {}

    def compute_reward_per_step(self, policy: int) -> Tensor:
        """Return the mean reward of the last rollout, which needs no complete episode."""
        totals = self._rollout_totals[:, self._blocks.ranges[policy]].sum(1)
        reward_sum, step_count = distributed.all_reduce_sum(totals).float()
        return reward_sum / step_count.clamp(min=1)

    def env_state_dict(self) -> StateDict:
        return {
            "running_totals": copy_to_cpu(self._running_totals),
            "estimator": self.estimator.state_dict(),
            "replacement_times": list(self._replacement_times.items()),
            "logged_policy": self.logged_policy,
            "next_logged_policy": self._next_logged_policy,
            "stages": list(self._stages),
        }

    def load_env_state_dict(self, state: StateDict) -> None:
        self._running_totals.copy_(state["running_totals"])
        self._replacement_times = dict(state["replacement_times"])
        self._stages = list(state["stages"])
        self._next_logged_policy = state["next_logged_policy"]
        if state["logged_policy"] is not None:
            self.logged_policy = state["logged_policy"]
        if state["estimator"] is None:  # The running episodes were not sampled.
            self.estimator.restart(torch.ones_like(self._blocks.all_envs, dtype=torch.bool))
        else:
            self.estimator.load_state_dict(state["estimator"])

    def _update_stages(self, stage: float) -> None:
        stages = self._stages
        if not stages or stage != stages[-1][0]:
            stages.append((stage, self.estimator.time if stages else None))
        while len(stages) > 1 and (stages[1][1] or 0) <= self.estimator.latest_start_time:
            del stages[0]
