"""Collects the results of one task, which both the page and the CSV files show."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Iterator

from ensemble_rl.report.grouping import Group, group_runs
from ensemble_rl.report.plots import Curve
from ensemble_rl.report.run_data import (
    EPISODE_LAG,
    ESS,
    RETURN,
    REWARD_PER_STEP,
    STAGE,
    TERRAIN_LEVEL,
    TOLERANCE,
    Run,
)
from ensemble_rl.report.score_table import build_score_tables


class Comparison:
    """Holds a task's groups, score tables, curves by tag and axis, and warnings."""

    def __init__(self, name: str, runs: list[Run]) -> None:
        self.name = name
        self.runs = runs
        while max((counts := Counter(run.name for run in runs)).values()) > 1:
            for run in [run for run in runs if counts[run.name] > 1]:  # Add a parent directory.
                run.name = Path(*run.directory.parts[-len(Path(run.name).parts) - 1 :]).as_posix()
        self.groups = group_runs(runs)
        metrics = {run.metric for run in runs if run.metric != RETURN and run.series[run.metric]}
        if any(run.series[TERRAIN_LEVEL] for run in runs):  # the EPO paper's measure on A1Parkour
            metrics.add(TERRAIN_LEVEL)
        self.tags = [*sorted(metrics), RETURN]
        self.tables = build_score_tables(self.groups, self.tags)
        self.curves: dict[tuple[str, str], dict[Group, Curve]] = {}
        axes = [(tag, axis) for tag in self.tags for axis in ("frames", "seconds")]
        if any(run.log.blocks and not run.last_return_frame for run in runs):
            axes.append((REWARD_PER_STEP, "frames"))
        difficulty_tag = TOLERANCE if any(run.series[TOLERANCE] for run in runs) else STAGE
        for tag, axis in (*axes, (difficulty_tag, "frames"), (ESS, "frames")):
            for group in self.groups:
                plotted = (self.tables and self.tables[0].get_runs(group)) or group.runs
                if plotted := [run for run in plotted if run.series.get(tag)]:
                    self.curves.setdefault((tag, axis), {})[group] = Curve(plotted, tag, axis)
        self.warnings = [text for group in self.groups for text in self._find_warnings(group)]

    def _find_warnings(self, group: Group) -> Iterator[str]:
        scored = self.tables[0].get_runs(group) if self.tables else []
        exclusion = f"and is excluded from the table{' and the curves' if scored else ''}"
        for run in group.runs:
            if not run.log.blocks:
                yield f"{run.name} has no log, {exclusion}"
            elif not run.last_return_frame:
                yield f"{run.name} has logged no return in {run.frames:,} frames, {exclusion}"
            elif run.last_return_frame < self.tables[0].frame:
                yield f"{run.name} ends at frame {run.last_return_frame:,}, too early, {exclusion}"
            elif run not in scored:
                yield f"{run.name} has logged no return by the first table's frame, {exclusion}"
            else:
                if not run.is_finished:
                    yield f"{run.name} is unfinished, at frame {run.frames:,}"
                if not run.read_range(EPISODE_LAG, self.tables[0].frame, self.tables[0].frame):
                    yield (
                        f"{run.name} is from an earlier version, whose logged means overweight "
                        "short episodes. Confirm its score with ensemble-rl eval"
                    )
                for tag in sorted({*self.tags, run.metric}):
                    if not run.series.get(tag):
                        yield f"{run.name} has not logged {tag}"
            for file in (run.history, run.events):
                if file.invalid_count:
                    yield f"{run.name} has invalid lines in {file.name}: {file.invalid_count}"
        for seed, count in Counter(str(run.seed) for run in group.runs).items():
            if count > 1 and seed != "-1":
                yield f"{group.label} has {count} runs of seed {seed}, which count as independent"
