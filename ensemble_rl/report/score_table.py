"""Computes the final scores, with Student's confidence intervals and Welch's t-test."""

from __future__ import annotations

import math
from functools import lru_cache
from statistics import fmean, median_high, stdev
from typing import Iterable, Sequence

import mpmath  # Importing scipy.stats takes longer than a small report does.

from ensemble_rl.report.final_score import Difficulty, compute_final_score
from ensemble_rl.report.grouping import Group
from ensemble_rl.report.run_data import RETURN, TERRAIN_LEVEL, Run

SIGNIFICANCE_LEVEL = 0.05


class Score:
    """Summarizes one tag over a group's runs. A single run has no `std`, interval or p-value."""

    def __init__(self, values: dict[Run, float]) -> None:
        self.values = values
        self.count = len(values)
        self.mean = fmean(values.values())
        self.std = stdev(values.values()) if self.count > 1 else None
        self.standard_error = (self.std or 0) / math.sqrt(self.count)
        self.interval: list[float] = []
        if self.count > 1:
            margin = _compute_critical_value(self.count - 1) * self.standard_error
            self.interval = [self.mean - margin, self.mean + margin]
        self.is_best = False
        self.is_bold = False
        self.reference: Group | None = None
        """The group that `p_value` compares this one with, or this group if it is the reference."""
        self.p_value: float | None = None

    def compute_p_value(self, other: Score) -> float:
        """Return the two-sided p-value of Welch's t-test. Both scores need two or more runs."""
        error = math.hypot(self.standard_error, other.standard_error)
        if not error:
            return float(self.mean == other.mean)  # the limit as the variances approach 0
        terms = (score.standard_error**4 / (score.count - 1) for score in (self, other))
        return _compute_p_value((self.mean - other.mean) / error, error**4 / sum(terms))


class ScoreTable:
    """Holds the scores by tag and group, and each group's difficulties, at one frame."""

    def __init__(self, groups: list[Group], tags: list[str], frame: int) -> None:
        self.frame = frame
        self.scores: dict[str, dict[Group, Score]] = {tag: {} for tag in tags}
        self.tolerances: dict[Group, tuple[float, float]] = {}
        self.stages: dict[Group, tuple[float, float]] = {}
        self.difficulty_ranks: dict[Group, tuple[float, float]] = {}
        """Only groups of equal rank are compared. A higher rank is harder."""
        for group in groups:
            self._add_group(group)
        runs = [run for group in groups for run in group.runs]
        minimized_tags = {run.metric for run in runs if run.minimizes_metric}
        for tag, scores in self.scores.items():
            if scores and tag != TERRAIN_LEVEL:  # An untrained policy starts at a high level.
                self._compare_groups(scores, sign=-1 if tag in minimized_tags else 1)

    def get_runs(self, group: Group) -> list[Run]:
        return list(self.scores[RETURN][group].values) if group in self.scores[RETURN] else []

    def _add_group(self, group: Group) -> None:
        results = {
            run: result
            for run in group.runs
            if run.last_return_frame >= self.frame
            and (result := compute_final_score(run, list(self.scores), self.frame))
        }
        if not results:
            return
        for tag, scores in self.scores.items():
            values = {
                run: result.means[tag] for run, result in results.items() if tag in result.means
            }
            if values:
                scores[group] = Score(values)
        difficulties = [result.difficulty for result in results.values()]
        self.difficulty_ranks[group] = _rank_difficulty(difficulties)
        for ranges, column in zip((self.tolerances, self.stages), zip(*difficulties)):
            if known := [value for value in column if value is not None]:
                ranges[group] = (min(known), max(known))

    def _compare_groups(self, scores: dict[Group, Score], sign: int) -> None:
        """Test the groups within each difficulty, and mark the best at the hardest one.

        `sign` is -1 if a lower mean is better.
        """

        def find_best(groups: Iterable[Group]) -> Group:
            return max(groups, key=lambda group: (sign * scores[group].mean, scores[group].count))

        groups_by_rank: dict[tuple[float, float], list[Group]] = {}
        for group in scores:
            groups_by_rank.setdefault(self.difficulty_ranks[group], []).append(group)
        for peers in groups_by_rank.values():
            # A single seed cannot be tested, so it is never the reference.
            testable = [group for group in peers if scores[group].count > 1]
            if len(testable) > 1:
                reference = find_best(testable)
                for group in testable:
                    scores[group].reference = reference
                    if group is not reference:
                        scores[group].p_value = scores[group].compute_p_value(scores[reference])

        candidates = groups_by_rank[max(groups_by_rank)]
        best = scores[find_best(candidates)]
        if len(candidates) == 1 and scores[find_best(scores)].mean != best.mean:
            return  # A worse score at a higher difficulty is neither better nor worse.
        best.is_best = True
        for group in candidates:
            score = scores[group]
            score.is_bold = (
                score.mean == best.mean
                or score.reference is group
                or (score.p_value or 0) > SIGNIFICANCE_LEVEL
            )


def build_score_tables(groups: list[Group], tags: list[str]) -> list[ScoreTable]:
    """Return a table at the runs' last common frame, and up to two more for much longer runs."""
    tables: list[ScoreTable] = []
    runs = [run for group in groups for run in group.runs if run.last_return_frame]
    while len(runs) >= (2 if tables else 1) and len(tables) < 3:
        # A finished run with a small budget is meant to be compared. An interrupted one is not.
        median = median_high(run.last_return_frame for run in runs)
        frame = min(
            run.last_return_frame
            for run in runs
            if run.last_return_frame >= median * (0.1 if run.is_finished else 0.5)
        )
        tables.append(ScoreTable(groups, tags, frame))
        runs = [run for run in runs if run.last_return_frame > 1.25 * frame]
    return tables


def _rank_difficulty(difficulties: Sequence[Difficulty]) -> tuple[float, float]:
    """Order by the seeds' mean tolerance, and then by their mean stage."""
    tolerance = fmean(
        math.inf if each.tolerance is None else each.tolerance for each in difficulties
    )
    # Logs have float32 values, and simulators round the curriculum's products differently.
    return -float(f"{tolerance:.4g}"), fmean(each.stage or 0 for each in difficulties)


def _compute_p_value(t: float, df: float) -> float:
    """Return P(|T| > |t|) for Student's T with `df` degrees of freedom."""
    return float(mpmath.betainc(df / 2, 0.5, 0, df / (df + t**2), regularized=True))


@lru_cache
def _compute_critical_value(df: int) -> float:
    return float(mpmath.findroot(lambda t: _compute_p_value(t, df) - SIGNIFICANCE_LEVEL, 2))
