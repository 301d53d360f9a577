"""Each policy's fitness, from the episodes in its own block."""

from __future__ import annotations

import numpy as np

from ensemble_rl.config.evolution_settings import FitnessSettings
from ensemble_rl.errors import build_unknown_value_error
from ensemble_rl.metrics.episode_statistics import EpisodeStatistics


class Fitness:
    """The mean of one episode metric. All scores are from the same curriculum stage."""

    def __init__(
        self, settings: FitnessSettings, num_policies: int, episodes: EpisodeStatistics
    ) -> None:
        self._settings = settings
        self._episodes = episodes
        estimator = episodes.estimator
        estimator.history_episodes = max(estimator.history_episodes, settings.episodes)
        self.scores = np.full(num_policies, np.nan)
        """NaN for a policy that has no score yet."""

    def update(self) -> None:
        """Compute `scores`, after each rollout."""
        name = self._get_metric_name()
        episode_count = self._settings.episodes
        self.scores.fill(np.nan)
        for policy in range(len(self.scores)) if self._episodes.estimator.covers_all_envs else ():
            estimate = self._episodes.estimate(policy, episode_count)
            if estimate and estimate.episode_count >= episode_count:
                self.scores[policy] = estimate.means[name]

    @property
    def stage(self) -> float:
        """The curriculum stage of `scores`."""
        return self._episodes.scored_stage

    def handle_replacement(self, policy: int) -> None:
        """Discard the score and the logged episodes of a policy that has been replaced."""
        self._episodes.handle_replacement(policy)
        self.scores[policy] = np.nan

    def find_fittest(self, default: int) -> int:
        """Return the best policy. The return breaks ties, which are usual before any success."""

        def get_sort_key(policy: int) -> tuple[float, float]:
            mean_return = self._episodes.compute_means(policy).get("return", -np.inf)
            return self.scores[policy], mean_return

        return max(self._list_scored_policies(), key=get_sort_key, default=default)

    def get_metrics(self) -> dict[str, float]:
        policies = self._list_scored_policies()
        return {f"policies/fitness/{policy}": self.scores[policy] for policy in policies}

    def _list_scored_policies(self) -> list[int]:
        return np.flatnonzero(~np.isnan(self.scores)).tolist()

    def _get_metric_name(self) -> str:
        name = self._settings.measure
        names = self._episodes.estimator.metric_names
        if name == "auto":
            return "successes" if "successes" in names else "return"
        if name not in names:
            key = "train.params.config.fitness.measure"
            raise build_unknown_value_error(key, name, ["auto", *names])
        return name


def rank_policies(scores: np.ndarray) -> list[int]:
    """Sort the policies, best first. Random tie-breaking avoids a bias against one index."""
    shuffled = np.random.permutation(len(scores))
    return shuffled[np.argsort(-scores[shuffled], kind="stable")].tolist()
