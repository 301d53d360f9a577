"""Computes one run's scores at a frame, and the difficulty at which it earned them."""

from __future__ import annotations

from bisect import bisect_right
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple, Sequence

from ensemble_rl.report.run_data import EPISODE_LAG, RETURN, STAGE, TOLERANCE, Run

SCORE_WINDOW = 0.02  # the fraction of frames that a run's score averages
# A task without a curriculum does not log its tolerance.
_TOLERANCE_SETTINGS = ("task.env.successTolerance", "task.env.goalTolerance")


class Difficulty(NamedTuple):
    """The success tolerance or, if the task has none, the curriculum stage."""

    tolerance: float | None
    stage: float | None


class FinalScore(NamedTuple):
    means: dict[str, float]
    """By tag, for the tags that the run has logged."""
    difficulty: Difficulty


def compute_final_score(run: Run, tags: Sequence[str], end: int) -> FinalScore | None:
    """Average the points in the last `SCORE_WINDOW` of frames up to `end`, or take the last one.

    Points from before the last change of difficulty are excluded. Returns None if the run has
    logged no return by `end`.
    """
    start = (1 - SCORE_WINDOW) * end
    frames = [entry.frame for entry in run.read_range(RETURN, start, end)]
    frames = [frame for frame in frames if frame >= start] or frames
    if not frames:
        return None
    difficulties = _read_difficulties(run, frames)
    point_count = len(list(takewhile(difficulties[-1].__eq__, reversed(difficulties))))
    frames = frames[-point_count:]
    means = {}
    for tag in tags:
        if values := [value for value in _read_values(run, tag, frames) if value is not None]:
            means[tag] = fmean(values)
    return FinalScore(means, difficulties[-1])


def _read_difficulties(run: Run, frames: Sequence[int]) -> list[Difficulty]:
    """Return the difficulty at the start of the episodes behind each point in `frames`."""
    lags = _read_values(run, EPISODE_LAG, frames)
    tag = TOLERANCE if run.series[TOLERANCE] else STAGE
    if run.series[tag]:
        first_frame = run.series[tag][0].frame
        starts = [max(first_frame, frame - (lag or 0)) for frame, lag in zip(frames, lags)]
        values = _read_values(run, tag, starts)
        return [
            Difficulty(value, None) if tag == TOLERANCE else Difficulty(None, value)
            for value in values
        ]
    settings = (run.settings.get(key) for key in _TOLERANCE_SETTINGS)
    tolerance = next((value for value in settings if isinstance(value, (int, float))), None)
    return [Difficulty(tolerance, None)] * len(frames)


def _read_values(run: Run, tag: str, frames: Sequence[float]) -> list[float | None]:
    """Return the tag's latest value at each frame, or None before its first entry."""
    entries = run.read_range(tag, min(frames), max(frames))
    logged_frames = [entry.frame for entry in entries]
    values = [None, *(entry.value for entry in entries)]
    return [values[bisect_right(logged_frames, frame)] for frame in frames]
