"""Finds run directories, and loads their settings, logs and JSON Lines files."""

from __future__ import annotations

import json
import operator
import os
import re
from pathlib import Path
from statistics import fmean
from typing import Any, Iterator, Sequence

import numpy as np
import yaml

from ensemble_rl.errors import UserError
from ensemble_rl.report.tensorboard_log import ITERATION, Entry, TensorBoardLog
from ensemble_rl.runs.directory import CONFIG_FILE, HISTORY_FILE
from ensemble_rl.runs.migrations import migrate_config

RETURN = "rewards/step"
ELAPSED = "performance/elapsed"
TOLERANCE = "task/success_tolerance"
STAGE = "task/curriculum_stage"
TERRAIN_LEVEL = "task/mean_terrain_level"
EPISODE_LAG = "info/episode_lag"
REWARD_PER_STEP = "info/reward_per_step"
ESS = "ensemble/ess_rate"
MAX_UNSAMPLED_JSON_BYTES = 1_000_000


class Run:
    """Holds one run's data. `series` maps a tag to its log entries."""

    def __init__(self, directory: Path) -> None:
        self.directory = Path(os.path.abspath(directory))
        self.settings = settings = read_settings(directory / CONFIG_FILE)
        experiment = Path(str(settings.get("experiment", "")))
        has_moved = self.directory.parts[-len(experiment.parts) :] != experiment.parts
        self.name = self.directory.name if has_moved else experiment.as_posix()
        self.seed = settings.get("seed")
        is_kuka = str(settings["task.name"]).startswith("AllegroKuka")
        metric = str(settings.get("task.metric") or ("successes" if is_kuka else "return"))
        # tensorboardX replaces the same characters in tags.
        self.metric = RETURN if metric == "return" else "task/" + re.sub(r"[^-/\w.]", "_", metric)
        self.minimizes_metric = bool(settings.get("task.minimize_metric"))
        self.history = JsonLines(directory / HISTORY_FILE)
        self.events = JsonLines(directory / "events.jsonl", drop_superseded=True)

        self.log = TensorBoardLog(directory)
        tags = {RETURN, ELAPSED, TOLERANCE, STAGE, TERRAIN_LEVEL, EPISODE_LAG, self.metric}
        self.series = {tag: self.log.read_series(tag) for tag in tags}
        # Infrequent tags are slow to find, and secondary ones need less detail.
        self.series[ESS] = self.log.read_series(ESS, sample_count=100)
        self.series[REWARD_PER_STEP] = self.log.read_series(REWARD_PER_STEP, sample_count=100)
        self.series[ITERATION] = self.log.read_sample(ITERATION, 1)
        self.heat_maps = select_evenly(self.log.read_series("ensemble/kl_matrix", 3), 4)
        self.frames = max(entries[-1].frame if entries else 0 for entries in self.series.values())
        self.last_return_frame = self.series[RETURN][-1].frame if self.series[RETURN] else 0
        iterations = max((entry.value for entry in self.series[ITERATION]), default=0)
        self.is_finished = any(
            isinstance(settings.get(key), (int, float)) and 0 < settings[key] <= progress
            for key, progress in (("max_frames", self.frames), ("max_iterations", iterations))
        )
        self.clock = self._build_clock()
        self.seconds = float(np.interp(self.frames, *self.clock))

    def read_range(self, tag: str, start: float, end: float) -> list[Entry]:
        """Return every entry from frame `start` to `end`, after the last one before `start`."""
        entries = self.series.get(tag, [])
        if entries and self.log.is_sampled:
            first = next((entry for entry in entries[::-1] if entry.frame < start), entries[0])
            last = next((entry for entry in entries if entry.frame >= end), entries[-1])
            entries = self.log.read_between(tag, first, last)
        earlier = [entry for entry in entries if entry.frame < start]
        return earlier[-1:] + [entry for entry in entries if start <= entry.frame <= end]

    def _build_clock(self) -> tuple[list[int], list[float]]:
        """Return frames and their training times. Older runs have only their wall times."""
        elapsed = self.series[ELAPSED]
        steps = self.series[ITERATION] or self.series[RETURN]
        if elapsed and (not steps or elapsed[0].frame <= steps[0].frame):
            return [entry.frame for entry in elapsed], [entry.value for entry in elapsed]
        steps = self.log.read_series(ITERATION) or steps
        seconds = [0.0]
        for previous, entry in zip(steps, steps[1:]):
            duration = entry.wall_time - previous.wall_time if entry.path == previous.path else 0
            seconds.append(seconds[-1] + max(0, duration))
        return [entry.frame for entry in steps] or [0], seconds


class JsonLines:
    """Holds a file's records. Of a long file, it holds a sample and an estimate of their count."""

    def __init__(self, path: Path, drop_superseded: bool = False) -> None:
        self.name = path.name
        self.records: list[dict[str, Any]] = []
        self.estimated_count = None
        lines = []
        if path.is_file():
            size = path.stat().st_size
            with path.open("rb") as file:
                if size > MAX_UNSAMPLED_JSON_BYTES:
                    for offset in range(0, size, size // 200):
                        if offset > file.tell():
                            file.seek(offset)
                            file.readline()  # Skip the partial line.
                        lines += file.readlines(1)
                    lines += file.readlines()[-1:]
                    self.estimated_count = int(float(f"{size / fmean(map(len, lines)):.2g}"))
                lines += file.readlines()
        self.invalid_count = 0
        for line in filter(bytes.strip, lines):
            try:
                record = json.loads(line)
                frame = operator.index(record["frame"])
            except (ValueError, TypeError, KeyError):
                self.invalid_count += 1
                continue
            while drop_superseded and self.records and self.records[-1]["frame"] > frame:
                self.records.pop()
            self.records.append(record)


def get_metric_name(tag: str) -> str:
    return "return" if tag == RETURN else tag.partition("/")[2]


def select_evenly(items: Sequence[Any], count: int) -> list[Any]:
    """Return at most `count` evenly spaced items, including the first and the last."""
    return [items[round(index)] for index in np.linspace(0, len(items) - 1, min(count, len(items)))]


def read_settings(path: Path) -> dict[str, Any]:
    """Return the migrated configuration, flattened to dotted keys."""
    try:
        config = read_yaml(path)
        migrate_config(config)
        settings = dict(flatten(config))
    except (yaml.YAMLError, ValueError, RecursionError):
        raise UserError(f"its {CONFIG_FILE} is not valid YAML") from None
    if not {"task.name", "train.name"} <= settings.keys():
        raise UserError(f"its {CONFIG_FILE} lacks task.name or train.name")
    return settings


def read_yaml(path: Path) -> Any:
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from flatten(child, f"{prefix}{key}.")
    else:
        yield prefix[:-1], value


def is_run_directory(path: Path) -> bool:
    return os.path.exists(path / CONFIG_FILE) or os.path.exists(path / "summaries")


def load_runs(paths: Sequence[Path]) -> tuple[dict[str, list[Run]], list[str]]:
    """Return the runs under `paths` by task, each once, and a message for each skipped path."""
    skipped: list[str] = []
    directories: dict[str, Path] = {}
    for path in map(Path.expanduser, map(Path, paths)):
        if not os.path.lexists(path):
            raise UserError(f"{path} does not exist. Give run directories or their parents.")
        for directory in _find_run_directories(path, skipped):
            directories.setdefault(os.path.realpath(directory), directory)
    runs_by_task: dict[str, list[Run]] = {}
    for directory in directories.values():
        try:
            run = Run(directory)
            task = run.settings.get("task.id") or run.settings["task.name"]
            runs_by_task.setdefault(str(task), []).append(run)
        except UserError as error:
            skipped.append(f"{directory}: {error}")
        except OSError as error:
            skipped.append(f"{directory}: cannot read {error.filename}: {error.strerror}")
    if not runs_by_task:
        raise UserError("\n".join([f"Found no run directory with a {CONFIG_FILE}.", *skipped[:3]]))
    return runs_by_task, skipped


def _find_run_directories(path: Path, skipped: list[str], depth: int = 4) -> Iterator[Path]:
    checkpoint_run = Path(os.path.abspath(path)).parent.parent
    if path.suffix == ".pth" and not os.path.isdir(path) and is_run_directory(checkpoint_run):
        yield checkpoint_run
        return
    try:
        children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    except OSError as error:
        skipped.append(f"{path}: {error.strerror}")
        return
    children = list(filter(os.path.isdir, children))
    if is_run_directory(path):
        yield path
        children = list(filter(is_run_directory, children))  # A sweep may reuse a run's name.
    elif not (children and depth):
        skipped.append(f"{path}: {'too deep to search' if children else 'contains no run'}")
    for child in children if depth else ():
        yield from _find_run_directories(child, skipped, depth - 1)
