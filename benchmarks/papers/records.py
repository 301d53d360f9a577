"""Reads and writes results.jsonl. It has one record per run, so run directories can be deleted."""

from __future__ import annotations

import json
from itertools import pairwise
from pathlib import Path
from typing import TypedDict

import numpy as np

from benchmarks.jobs import RunLog, evaluate_last_checkpoint
from benchmarks.papers.experiments import Run

_RESULTS_PATH = Path(__file__).with_name("results.jsonl")
_BIN_COUNT = 20
_CURVE_TAGS = (
    "rewards/step",
    "ensemble/ess_rate",
    "fisher/signal",
    "fisher/waste",
    "consensus/step_fraction",
    "consensus/kl",
)

Record = TypedDict(
    "Record",
    {
        "arguments": list[str],
        "return": float,
        "episodes": int,
        "frames": int,
        "optimiser_steps": int,  # Spelled like the TensorBoard tag.
        "cpu_seconds": int,
        "hardware": str,
        "curves": dict[str, list[float | None]],
    },
)


def load_records() -> dict[tuple[str, ...], Record]:
    """Return the records by their arguments, so that a run with changed settings has no record."""
    if not _RESULTS_PATH.exists():
        return {}
    lines = _RESULTS_PATH.read_text(encoding="utf-8").splitlines()
    return {tuple(record["arguments"]): record for record in map(json.loads, lines)}


def append_record(run: Run, run_directory: Path) -> None:
    """Evaluate a finished run's last checkpoint, and append the run's record to results.jsonl."""
    log = RunLog(run_directory)
    evaluation = evaluate_last_checkpoint(run_directory)
    history_lines = (run_directory / "history.jsonl").read_text(encoding="utf-8").splitlines()
    record: Record = {
        "arguments": run.arguments,
        "return": round(evaluation["return_mean"], 1),
        "episodes": evaluation["episodes"],
        "frames": int(log.frame_count),
        "optimiser_steps": int(log.get_series("info/optimiser_steps").values[-1]),
        "cpu_seconds": round(log.cpu_seconds),
        "hardware": json.loads(history_lines[0])["hardware"],
        "curves": {tag: _compute_bin_means(log, tag) for tag in _CURVE_TAGS if log.has_tag(tag)},
    }
    with _RESULTS_PATH.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record, separators=(",", ":")) + "\n")


def _compute_bin_means(log: RunLog, tag: str) -> list[float | None]:
    """Return the mean of `tag` in `_BIN_COUNT` equal frame ranges, with None for an empty bin."""
    edges = np.linspace(0, log.frame_count, _BIN_COUNT + 1)
    bins = (log.get_values_between(tag, start, end) for start, end in pairwise(edges))
    return [float(f"{values.mean():.4g}") if len(values) else None for values in bins]
