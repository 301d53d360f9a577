"""Formats the page's numbers as CSV."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from ensemble_rl.report.comparison import Comparison
from ensemble_rl.report.run_data import get_metric_name

# A spreadsheet would read such text as a formula, a number, a boolean or a date.
_AMBIGUOUS_TEXT = re.compile(
    r"""(?i)[\s\d=+\-@'".,($€£#%\uff1d\uff0b\uff0d\uff20]"""
    r"|(true|false|nan?|n/a|null|none|inf|infinity)$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ .]?\d[-/ ,\d]*$"
)
_COLUMNS = {
    "final": "task group measure frame runs mean deviation interval_low interval_high p_value "
    "best bold tolerance_low tolerance_high stage_low stage_high reference",
    "curves": "task group measure axis position runs mean lowest highest",
    "runs": "task group run seed frames seconds finished measure frame score",
}


def render_csv_files(tasks: list[Comparison], page_path: Path) -> dict[Path, str]:
    """Return each file's text by path. Excel needs the byte-order mark to detect UTF-8."""
    files = {}
    for name, columns in _COLUMNS.items():
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns.split())
        for task in tasks:
            rows = {"final": _list_scores, "curves": _list_points, "runs": _list_runs}[name](task)
            writer.writerows(map(_format_cell, [task.name, *row]) for row in rows)
        files[page_path.with_name(f"{page_path.stem}-{name}.csv")] = "\ufeff" + text.getvalue()
    return files


def _list_scores(task: Comparison) -> Iterator[list[Any]]:
    for table in task.tables:
        for tag, scores in table.scores.items():
            for group, score in scores.items():
                row = [group.label, get_metric_name(tag), table.frame, score.count, score.mean]
                row += [score.std, *(score.interval or (None, None)), score.p_value, score.is_best]
                row += [score.is_bold, *table.tolerances.get(group, (None, None))]
                row += table.stages.get(group, (None, None))
                yield [*row, score.reference and score.reference.label]


def _list_points(task: Comparison) -> Iterator[list[Any]]:
    for (tag, axis), curves in task.curves.items():
        for group, curve in curves.items():
            points = np.c_[curve.x, curve.run_count, curve.mean, curve.low, curve.high].tolist()
            yield from ([group.label, get_metric_name(tag), axis, *point] for point in points)


def _list_runs(task: Comparison) -> Iterator[list[Any]]:
    for group in task.groups:
        for run in group.runs:
            results: list[tuple[Any, ...]] = [
                (get_metric_name(tag), table.frame, scores[group].values[run])
                for table in task.tables
                for tag, scores in table.scores.items()
                if group in scores and run in scores[group].values
            ]
            row = [group.label, run.name, run.seed, run.frames, run.seconds, run.is_finished]
            yield from ([*row, *result] for result in results or [(None, None, None)])


def _format_cell(value: Any) -> Any:
    if isinstance(value, (int, float)):
        return int(value) if value % 1 == 0 else float(f"{value:.8g}")
    text = "" if value is None else str(value)
    return f"'{text}" if _AMBIGUOUS_TEXT.match(text) else text
