"""Formats each experiment's results and the published values as a Markdown table and a plot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.figure import Figure

from benchmarks.markdown import (
    compute_standard_error,
    format_header,
    format_mean_and_error,
    format_row,
)
from benchmarks.papers.experiments import EPOCH_COUNTS, SOLVERS, Run
from benchmarks.papers.records import Record, load_records

type Groups = dict[tuple[str, str], list[Record]]
"""The records of all seeds, by task and variant."""

# The CAPO paper's Table 4: the mean return and its standard error over 8 seeds.
_TABLE_4_TASKS = ("Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid", "HumanoidStandup")
_TABLE_4 = {
    "PPO": ((2711, 268), (1604, 28), (2518, 280), (2142, 97), (739, 39), (143e3, 3e3)),
    "CAPO": ((2397, 286), (2737, 373), (3871, 275), (2328, 194), (6367, 196), (149e3, 3e3)),
    "CAPOAvg": ((3193, 93), (1967, 260), (3223, 354), (1738, 185), (696, 28), (141e3, 5e3)),
}
_PAPER_RETURNS = {
    **{
        (f"{task}-v4", agent): cell
        for agent, row in _TABLE_4.items()
        for task, cell in zip(_TABLE_4_TASKS, row, strict=True)
    },
    ("Walker2d-v4", "PPO 40 epochs"): (1432, 337),
    ("Walker2d-v4", "BestOfK"): (3770, 341),
    ("Walker2d-v4", "PPOSWA"): (1010, 127),
    ("Walker2d-v4", "TRPO"): (3441, 303),
}
# The CAPO paper's Table 1, with a row for each of EPOCH_COUNTS: the return, then the signal and the
# waste in thousandths of a nat.
_TABLE_1 = (("884 ± 304", 1.5, 6.0), ("3,210 ± 193", 5.3, 16.3), ("1,296 ± 292", 10.1, 67.9))


def load_complete_groups(runs: Sequence[Run]) -> Groups:
    """Group the records of `runs`, ordered by task.

    A group that lacks a seed is omitted, so that no result depends on which runs finished first.
    """
    records = load_records()
    tasks = [run.task for run in runs]
    keys_by_group: dict[tuple[str, str], list[tuple[str, ...]]] = {}
    for run in sorted(runs, key=lambda run: tasks.index(run.task)):
        keys_by_group.setdefault((run.task, run.variant), []).append(tuple(run.arguments))
    return {
        group: [records[key] for key in keys]
        for group, keys in keys_by_group.items()
        if all(key in records for key in keys)
    }


def format_capo_table(groups: Groups) -> list[str]:
    """Compare the returns with the CAPO paper's Table 4, in combined standard errors."""
    labels = ("Return", "By seed", "Paper", "Difference", "Seconds")
    rows = [format_header("Task", "Agent", *labels, text_columns=2)]
    for (task, variant), group in groups.items():
        paper_return = ""
        difference = ""
        if (task, variant) in _PAPER_RETURNS:
            paper_mean, paper_error = _PAPER_RETURNS[task, variant]
            returns = _get_returns(group)
            combined_error = np.hypot(paper_error, compute_standard_error(returns))
            paper_return = f"{paper_mean:,.0f} ± {paper_error:,.0f}"
            difference = f"{(np.mean(returns) - paper_mean) / combined_error:+.1f}"
        seconds = _format_field_mean(group, "cpu_seconds")
        return_cells = _format_return_cells(group)
        rows.append(format_row(task, variant, *return_cells, paper_return, difference, seconds))
    return rows


def format_control_table(groups: Groups) -> list[str]:
    """Tabulate the ablations of pooling, early stopping and the line search on Humanoid."""
    labels = ("Return", "By seed", "KL per update", "Step fraction", "Seconds")
    rows = [format_header("Agent", *labels)]
    for (_, variant), group in groups.items():
        row = format_row(
            variant,
            *_format_return_cells(group),
            _format_curve_mean(group, "consensus/kl", 3),
            _format_curve_mean(group, "consensus/step_fraction", 2),
            _format_field_mean(group, "cpu_seconds"),
        )
        rows.append(row)
    return rows


def format_epochs_table(groups: Groups) -> list[str]:
    """Compare the return, and each solver's signal and waste, with the CAPO paper's Table 1."""
    labels = ("Return", "Paper", "Signal", "Rough", "Paper", "Waste", "Rough", "Paper")
    rows = [format_header("Epochs", *labels, text_columns=0)]
    for epoch_count, (paper_return, *paper_values) in zip(EPOCH_COUNTS, _TABLE_1, strict=True):
        solver_groups = [
            groups.get(("Hopper-v4", f"{epoch_count} epochs{suffix}"), []) for suffix in SOLVERS
        ]
        if not all(solver_groups):
            continue
        cells = [format_mean_and_error(_get_returns(solver_groups[0]), 0), paper_return]
        for tag, paper_value in zip(("fisher/signal", "fisher/waste"), paper_values, strict=True):
            for group in solver_groups:
                seed_means = np.nanmean(_get_curves(group, tag), 1)
                cells.append(format_mean_and_error(1000 * seed_means, 1))
            cells.append(str(paper_value))
        rows.append(format_row(epoch_count, *cells))
    return rows


def format_ensembles_table(groups: Groups) -> list[str]:
    labels = ("Return", "By seed", "ESS rate", "Optimizer steps", "Seconds")
    rows = [format_header("Task", "Agent", *labels, text_columns=2)]
    for (task, variant), group in groups.items():
        row = format_row(
            task,
            variant,
            *_format_return_cells(group),
            _format_curve_mean(group, "ensemble/ess_rate", 2),
            _format_field_mean(group, "optimiser_steps"),
            _format_field_mean(group, "cpu_seconds"),
        )
        rows.append(row)
    return rows


def plot_learning_curves(groups: Groups, path: Path) -> None:
    """Save a subplot per task of the mean training return, with a band of one standard error."""
    # The solver does not affect training, so the rough solver's curves would be duplicates.
    groups = {key: group for key, group in groups.items() if not key[1].endswith("rough")}
    tasks = list(dict.fromkeys(task for task, _ in groups))
    variants = list(dict.fromkeys(variant for _, variant in groups))
    column_count = min(3, len(tasks))
    row_count = math.ceil(len(tasks) / column_count)
    figure = Figure((4 * column_count + 2, 3 * row_count), layout="constrained")
    axes_by_task = {
        task: figure.add_subplot(row_count, column_count, index)
        for index, task in enumerate(tasks, start=1)
    }
    lines = {}
    for (task, variant), group in groups.items():
        curves = _get_curves(group, "rewards/step")
        seed_count, bin_count = curves.shape
        million_frames = (np.arange(bin_count) + 0.5) / bin_count * group[0]["frames"] / 1e6
        mean = curves.mean(0)
        error = curves.std(0, ddof=1) / np.sqrt(seed_count)
        color = f"C{variants.index(variant)}"
        axes = axes_by_task[task]
        axes.set(title=task, xlabel="million frames", ylabel="training return")
        (lines[variant],) = axes.plot(million_frames, mean, color)
        axes.fill_between(million_frames, mean - error, mean + error, color=color, alpha=0.15, lw=0)
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=80)


def _format_return_cells(group: Sequence[Record]) -> tuple[str, str]:
    """Return the cells of the "Return" and "By seed" columns."""
    returns = _get_returns(group)
    return format_mean_and_error(returns, 0), "; ".join(f"{value:,.0f}" for value in returns)


def _format_field_mean(
    group: Sequence[Record], key: Literal["cpu_seconds", "optimiser_steps"]
) -> str:
    return f"{np.mean([record[key] for record in group]):,.0f}"


def _format_curve_mean(group: Sequence[Record], tag: str, digits: int) -> str:
    """Format the mean of `tag` over all bins and seeds, or return "" if it was not logged."""
    if tag not in group[0]["curves"]:
        return ""
    return f"{np.nanmean(_get_curves(group, tag)):.{digits}f}"


def _get_returns(group: Sequence[Record]) -> list[float]:
    return [record["return"] for record in group]


def _get_curves(group: Sequence[Record], tag: str) -> np.ndarray:
    """Return the values [seeds, bins] of `tag`, with NaN for an empty bin."""
    return np.array([record["curves"][tag] for record in group], dtype=float)
