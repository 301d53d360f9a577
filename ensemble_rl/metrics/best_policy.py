"""Decides which policy of a run best.pth holds.

An episode's result arrives long after the weights that earned it, and training changes them during
the episode. So a snapshot of the weights is scored twice, on the episodes before it and on those
after it, and the lower score counts. The current weights have no such score yet. They are the best,
unless the latest episodes score significantly lower than the top snapshot.
"""

from __future__ import annotations

import hashlib
import math
import sys
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple

from torch import Tensor

from ensemble_rl.config.dotted_keys import resolve_key
from ensemble_rl.metrics.episode_estimator import Estimate
from ensemble_rl.metrics.episode_statistics import EpisodeStatistics
from ensemble_rl.utils.state_dict import StateDict

_MIN_EPISODES = 30  # Or `games_to_track`, if that is lower.
_SIGNIFICANT_STANDARD_ERRORS = 2
_OBJECTIVE_KEYS = ("metric", "minimize_metric", "sim", "task_env", "source")
# Upgrading these changes no task's rewards.
_STABLE_PACKAGES = {"isaacgymenvs_tasks", "ensemble_rl", "gymnasium", "rl_games", "abc", "typing"}


class Score(NamedTuple):
    """Ordered by the metric and then the return, because ties are usual before any success."""

    metric: float
    """The mean of the task's metric, negated if lower is better."""
    mean_return: float
    metric_error: float
    return_error: float

    def is_significantly_below(self, other: Score) -> bool:
        metric_margin = math.hypot(self.metric_error, other.metric_error)
        return_margin = math.hypot(self.return_error, other.return_error)
        return self.metric <= other.metric and (
            other.metric - self.metric > _SIGNIFICANT_STANDARD_ERRORS * metric_margin
            or other.mean_return - self.mean_return > _SIGNIFICANT_STANDARD_ERRORS * return_margin
        )


class _Candidate(NamedTuple):
    """A snapshot whose later episodes have not all ended."""

    snapshot: Tensor
    policy: int
    time: int
    earlier_score: tuple[float, ...]


def describe_objective(run_config: Mapping[str, Any], task_class: type | None) -> StateDict:
    """Return the task's metric, and everything else that its scores depend on."""
    return {
        "metric": resolve_key(run_config, "task.metric") or "return",
        "minimize_metric": resolve_key(run_config, "task.minimize_metric") or False,
        "sim": run_config.get("sim"),
        "task_env": run_config.get("task", {}).get("env"),
        "source": task_class and _hash_source(task_class),
    }


def _hash_source(task_class: type) -> str:
    """Hash the task's module and its base classes' modules, in which a user may edit rewards."""
    digest = hashlib.sha256()
    for base in task_class.__mro__:
        if base.__module__.partition(".")[0] not in _STABLE_PACKAGES:
            path = Path(getattr(sys.modules.get(base.__module__), "__file__", None) or "")
            digest.update(path.read_bytes() if path.is_file() else b"")
    return digest.hexdigest()


class BestPolicy:
    """Compares scores within one curriculum stage, because they fall as a task gets harder."""

    highest_return: float | None
    """The highest return that was logged in this stage."""
    has_declined: bool
    """Whether `top_snapshot`, and not the current weights, is the best."""
    top_snapshot: Tensor | None
    """The bytes of the checkpoint with the highest score."""
    _top_score: Score | None
    _latest_score: Score | None
    _candidate: _Candidate | None

    def __init__(self, episodes: EpisodeStatistics, games_to_track: int) -> None:
        self._episodes = episodes
        self._min_episodes = min(_MIN_EPISODES, games_to_track)
        self._objective: StateDict | None = None
        self._stage = 0.0
        self.has_discarded_best = False
        """Whether best.pth holds an earlier policy whose score is no longer comparable."""
        self._clear_scores()

    def set_objective(self, objective: StateDict) -> None:
        """Set the result of `describe_objective`. Scores of another objective are discarded."""
        is_changed = objective != self._objective or objective["source"] is None
        self.has_discarded_best |= is_changed and self.has_declined
        self._objective = objective
        if is_changed:
            self._clear_scores()

    def handle_episode_restart(self) -> None:
        self._candidate = None

    def update(self, leader: int, stage: float, take_snapshot: Callable[[], Tensor]) -> None:
        """Score the candidate if its episodes have ended, and make the leader the next one."""
        if stage != self._stage:
            self._stage = stage
            self._clear_scores()
        logged_return = self._episodes.compute_means(self._episodes.logged_policy).get("return")
        if logged_return is not None and self._episodes.scored_stage == stage:
            previous = -math.inf if self.highest_return is None else self.highest_return
            self.highest_return = max(previous, logged_return)
        self._score_candidate()
        estimate = self._estimate(leader)
        if not estimate:
            return
        self._latest_score = score = self._compute_score(estimate)
        self.has_declined = bool(self._top_score and score.is_significantly_below(self._top_score))
        if not self._candidate:
            time = self._episodes.estimator.time
            self._candidate = _Candidate(take_snapshot(), leader, time, tuple(score))

    @property
    def score(self) -> tuple[float, float] | None:
        """The curriculum stage and the mean return of the best policy, if it has one."""
        top_score = self._top_score if self.has_declined else None
        return (self._stage, top_score.mean_return) if top_score else self.latest_score

    @property
    def latest_score(self) -> tuple[float, float] | None:
        """The curriculum stage and the mean return of the latest episodes."""
        return (self._stage, self._latest_score.mean_return) if self._latest_score else None

    def state_dict(self) -> StateDict:
        return {
            "objective": self._objective,
            "stage": self._stage,
            "highest_return": self.highest_return,
            "has_declined": self.has_declined,
            "latest_score": self._latest_score and tuple(self._latest_score),
            "top_score": self._top_score and tuple(self._top_score),
            "top_snapshot": self.top_snapshot,
            "candidate": self._candidate and tuple(self._candidate),
        }

    def load_state_dict(self, state: StateDict) -> None:
        objective = state["objective"]
        self._objective = objective and {key: objective[key] for key in _OBJECTIVE_KEYS}
        self._stage = state["stage"]
        self.highest_return = state["highest_return"]
        self.has_declined = state["has_declined"]
        self._latest_score = state["latest_score"] and Score(*state["latest_score"])
        self._top_score = state["top_score"] and Score(*state["top_score"])
        self.top_snapshot = state["top_snapshot"]
        self._candidate = state["candidate"] and _Candidate(*state["candidate"])

    def _clear_scores(self) -> None:
        self.highest_return = None
        self.has_declined = False
        self.top_snapshot = None
        self._top_score = None
        self._latest_score = None
        self._candidate = None

    def _score_candidate(self) -> None:
        candidate = self._candidate
        if not candidate or self._episodes.is_replaced_since(candidate.policy, candidate.time):
            self._candidate = None
            return
        estimate = self._estimate(candidate.policy)
        if estimate and estimate.start_time >= candidate.time:
            score = min(Score(*candidate.earlier_score), self._compute_score(estimate))
            if not self._top_score or score >= self._top_score:
                self._top_score = score
                self.top_snapshot = candidate.snapshot
            self._candidate = None

    def _estimate(self, policy: int) -> Estimate | None:
        """Return an estimate from enough episodes that all started in the current stage."""
        estimate = self._episodes.estimate(policy, self._min_episodes)
        is_usable = (
            estimate
            and estimate.episode_count >= self._min_episodes
            and self._episodes.scored_stage == self._stage
            and all(map(math.isfinite, self._compute_score(estimate)))
        )
        return estimate if is_usable else None

    def _compute_score(self, estimate: Estimate) -> Score:
        assert self._objective
        means = estimate.means
        errors = estimate.standard_errors
        name = self._objective["metric"]
        sign = -1 if self._objective["minimize_metric"] else 1
        return Score(sign * means[name], means["return"], errors[name], errors["return"])
