"""Unbiased means over episodes that end at different times, with equal weight per environment.

The episodes that end first are the short ones, and the one in progress tends to be a long one. But
the next episode to start is independent of when it is chosen. So at each step, every environment
contributes the first episode that it starts at or after that step, and the step's sample is used
only when all of those have ended. Consecutive steps are summed in bins.

Times are step counts since the environments were reset. Bin i is the interval
((i - 1) * bin_steps, i * bin_steps].
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import StateDict, copy_to_cpu

# A bin's columns: the episodes that are sampled in it, those that are sampled in no later bin, and
# their total weight. Each metric's weighted sum follows, and then each weighted sum of squares.
_SAMPLED, _LAST_SAMPLED, _WEIGHT, _FIRST_SUM = range(4)


class Estimate(NamedTuple):
    means: dict[str, float]
    standard_errors: dict[str, float]
    episode_count: int
    start_time: int
    """All of its episodes started after this time."""


class EpisodeEstimator:
    """Keeps enough complete bins for a mean over `history_episodes` episodes of each policy."""

    def __init__(self, blocks: EnvBlocks, bin_steps: int, history_episodes: int) -> None:
        self._blocks = blocks
        self._bin_steps = bin_steps
        self.history_episodes = history_episodes
        self.time = 0
        self.metric_names: list[str] = []
        self.restart(torch.zeros_like(blocks.all_envs, dtype=torch.bool))

    def restart(self, is_partial: Tensor, lead_steps: Tensor | None = None) -> None:
        """Discard all episodes, and also the running ones where `is_partial` [N] is set.

        `lead_steps` [N] are how far before the current time each environment joins the sample.
        With staggered episodes, that gives a first estimate from those that are truncated first.
        """
        device = is_partial.device
        lead_steps = torch.zeros_like(self._blocks.all_envs) if lead_steps is None else lead_steps
        last_bin = self.time // self._bin_steps - 1
        # [N]: each environment has contributed to the steps up to this time.
        self._sampled_until = last_bin * self._bin_steps - lead_steps
        # [N]: the running episode is sampled by the steps after `_sampled_until`, up to this time.
        self._start_times = self._sampled_until.where(is_partial, self.time)
        self._last_complete_bin = last_bin + -int(lead_steps.max()) // self._bin_steps
        shape = (0, self._blocks.num_policies, _FIRST_SUM + 2 * len(self.metric_names))
        self._open_bins = torch.zeros(shape, dtype=torch.float64, device=device)  # This rank's.
        self._complete_bins = np.zeros(shape)  # The sums over all ranks.

    def start_episodes(self, mask: Tensor) -> None:
        """Start new episodes in `mask` [N], in place of partial ones."""
        self._start_times.masked_fill_(mask, self.time)

    def add_rollout(self, metrics: Mapping[str, Tensor], dones: Tensor, valid: Tensor) -> None:
        """Add the episodes that end where `dones` [H, N] is set, and `valid` too.

        `metrics` [H, N] are read at those rows. An episode that ends on an invalid row has no
        weight, so that an environment that keeps failing does not delay the others.
        """
        if list(metrics) != self.metric_names:
            self._set_metric_names(list(metrics))
        envs, steps = dones.t().nonzero().unbind(1)  # [E], by environment and then by time
        if len(envs):
            end_times = self.time + steps + 1
            is_first = torch.diff(envs, prepend=envs.new_full((1,), -1)) > 0
            start_times = self._start_times[envs].where(is_first, end_times.roll(1))
            previous_times = self._sampled_until[envs].where(is_first, start_times.roll(1))
            self._sampled_until.scatter_reduce_(0, envs, start_times, "amax")
            self._start_times.scatter_reduce_(0, envs, end_times, "amax")
            values = torch.stack([metric[steps, envs].double() for metric in metrics.values()], 1)
            previous_times = previous_times.where(valid[steps, envs], start_times)
            self._add_to_bins(envs, previous_times, start_times, values)
        self.time += len(dones)
        self._close_bins()

    @property
    def covers_all_envs(self) -> bool:
        """Whether the latest complete bin has an episode from every environment."""
        return self._last_complete_bin >= 0

    @property
    def latest_start_time(self) -> int:
        """The start of the latest complete bin."""
        return (self._last_complete_bin - 1) * self._bin_steps

    def estimate(self, policy: int, episode_count: int, since: int | None) -> Estimate | None:
        """Average the fewest recent bins that hold `episode_count` episodes, or else all of them.

        Only bins that start at `since` or later are used. Returns None if those have no episode.
        """
        bins = self._complete_bins[::-1, policy]  # The latest first.
        if since is not None:
            bins = bins[: max(0, (self.latest_start_time - since) // self._bin_steps + 1)]
        counts = _count_episodes(bins)
        if not counts.any():
            return None
        bin_count = min(len(bins), int((counts < episode_count).sum()) + 1)
        totals = bins[:bin_count].sum(0)
        means, mean_squares = np.split(totals[_FIRST_SUM:] / totals[_WEIGHT], 2)
        count = int(counts[bin_count - 1])
        errors = np.sqrt((mean_squares - means**2).clip(0) / max(1, count - 1))
        return Estimate(
            dict(zip(self.metric_names, means.tolist())),
            dict(zip(self.metric_names, errors.tolist())),
            count,
            self.latest_start_time - (bin_count - 1) * self._bin_steps,
        )

    def state_dict(self) -> StateDict:
        return {
            "time": self.time,
            "bin_steps": self._bin_steps,
            "metric_names": list(self.metric_names),
            "sampled_until": copy_to_cpu(self._sampled_until),
            "start_times": copy_to_cpu(self._start_times),
            "last_complete_bin": self._last_complete_bin,
            "open_bins": copy_to_cpu(self._open_bins),
            "complete_bins": torch.tensor(self._complete_bins),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.time = state["time"]
        self._bin_steps = state["bin_steps"]
        self.metric_names = list(state["metric_names"])
        self._sampled_until.copy_(state["sampled_until"])
        self._start_times.copy_(state["start_times"])
        self._last_complete_bin = state["last_complete_bin"]
        self._open_bins = state["open_bins"].to(self._open_bins.device, copy=True)
        self._complete_bins = state["complete_bins"].numpy().copy()

    def _set_metric_names(self, names: list[str]) -> None:
        has_sums = bool(self.metric_names)
        self.metric_names = names
        if has_sums:
            self.restart(torch.ones_like(self._start_times, dtype=torch.bool))
        shape = (0, self._blocks.num_policies, _FIRST_SUM + 2 * len(names))
        self._open_bins = self._open_bins.new_zeros(shape)
        self._complete_bins = np.zeros(shape)

    def _add_to_bins(self, envs: Tensor, lower: Tensor, upper: Tensor, values: Tensor) -> None:
        """Add episodes with `values` [E, metrics], which the steps in (lower, upper] [E] sample."""
        size = self._bin_steps
        first_bins = lower // size + 1
        last_bins = -(-upper // size)  # Rounds up.
        bin_counts = (last_bins - first_bins + 1) * (upper > lower)
        # One entry [K] for each episode in each of its bins.
        episodes = torch.repeat_interleave(bin_counts)
        if not len(episodes):
            return
        offsets = first_bins - (bin_counts.cumsum(0) - bin_counts)
        bins = offsets[episodes] + torch.arange(len(episodes), device=envs.device)
        weights = upper[episodes].minimum(bins * size) - lower[episodes].maximum((bins - 1) * size)
        counts = torch.stack((torch.ones_like(bins), bins == last_bins[episodes], weights), 1)
        sums = torch.cat((values, values.square()), 1)[episodes].mul_(weights[:, None])

        bin_indices = bins - self._last_complete_bin - 1
        self._allocate_bins(int(bin_indices.max()) + 1)
        rows = bin_indices * self._blocks.num_policies + self._blocks.policy_of_env[envs][episodes]
        self._open_bins.flatten(0, 1).index_add_(0, rows, torch.cat((counts, sums), 1))

    def _allocate_bins(self, bin_count: int) -> None:
        missing_count = bin_count - len(self._open_bins)
        if missing_count > 0:
            padding = self._open_bins.new_zeros(missing_count, *self._open_bins.shape[1:])
            self._open_bins = torch.cat((self._open_bins, padding))

    def _close_bins(self) -> None:
        """Move the bins that every environment has contributed to into the history."""
        last_bin = distributed.all_reduce_min(int(self._sampled_until.min())) // self._bin_steps
        bin_count = last_bin - self._last_complete_bin
        if bin_count <= 0:
            return
        self._allocate_bins(bin_count)
        completed = distributed.all_reduce_sum(self._open_bins[:bin_count]).cpu().numpy()
        self._open_bins = self._open_bins[bin_count:]
        self._last_complete_bin = last_bin

        bins = np.concatenate((self._complete_bins, completed))
        is_too_small = _count_episodes(bins[::-1]) < self.history_episodes  # [bins, policies]
        required_count = int(is_too_small.any(1).sum()) + 1
        # A bin before bin 0 has a subset of the next one's environments, which would count twice.
        self._complete_bins = bins[-min(required_count, max(1, last_bin + 1)) :]


def _count_episodes(bins: np.ndarray) -> np.ndarray:
    """Count the distinct episodes in each prefix of `bins`, which has the latest first."""
    return np.concatenate((bins[:1, ..., _SAMPLED], bins[1:, ..., _LAST_SAMPLED])).cumsum(0)
