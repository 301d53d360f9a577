"""`history.jsonl`, which has the command, versions and hardware of each start of a run."""

from __future__ import annotations

import json
import os
import platform
import re
import shlex
from contextlib import suppress
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Sequence

import torch

from ensemble_rl.runs.directory import HISTORY_FILE
from ensemble_rl.utils import distributed
from ensemble_rl.utils.files import translate_write_errors

_COMMAND_PREFIX = ("ensemble-rl", "train")


class Start(NamedTuple):
    frame: int
    arguments: list[str]


def format_start(arguments: Sequence[str], frame: int, devices: Sequence[str]) -> str:
    """Return the line that records a start at `frame`."""
    gpu_names = sorted(
        {torch.cuda.get_device_name(device) for device in devices if device != "cpu"}
    )
    entry = {
        "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "frame": frame,
        "command": shlex.join([*_COMMAND_PREFIX, *arguments]),
        "version": version("ensemble-rl"),
        "torch": torch.__version__,
        "hardware": ", ".join([*gpu_names, f"{_get_processor_name()} x {os.cpu_count()}"]),
        "ranks": distributed.get_world_size(),
    }
    return json.dumps(entry)


def append_line(run_directory: Path, line: str) -> None:
    path = run_directory / HISTORY_FILE
    with translate_write_errors(path), path.open("a", encoding="utf-8") as file:
        print(line, file=file)


def read_lines(run_directory: Path) -> list[str]:
    path = run_directory / HISTORY_FILE
    return path.read_text("utf-8", errors="replace").splitlines() if path.is_file() else []


def read_starts(run_directory: Path) -> list[Start]:
    """Return the recorded starts in order, without any line that a crash has truncated."""
    starts = []
    for line in read_lines(run_directory):
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            arguments = shlex.split(entry["command"])[len(_COMMAND_PREFIX) :]
            starts.append(Start(entry["frame"], arguments))
    return starts


def _get_processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    return match[1] if match else platform.machine()
