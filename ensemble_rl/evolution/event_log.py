"""`events.jsonl`: one line for each policy that EPO or PBT has replaced."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from ensemble_rl.algorithms.lr_schedule import TrainingProgress
from ensemble_rl.utils import distributed
from ensemble_rl.utils.files import translate_write_errors


class EventLog:
    """Also writes to TensorBoard, which shows only a sample of the entries of a text tag."""

    def __init__(self, run_directory: str, writer: SummaryWriter) -> None:
        self._path = Path(run_directory, "events.jsonl")
        self._writer = writer
        self.event_count = 0

    def add_event(self, progress: TrainingProgress, **details: Any) -> None:
        line = json.dumps({"iteration": progress.iteration, "frame": progress.frame, **details})
        if distributed.is_main_rank():
            with translate_write_errors(self._path), self._path.open("a", encoding="utf-8") as file:
                print(line, file=file)
        # The indentation makes TensorBoard show it as code instead of Markdown.
        self._writer.add_text("evolution/log", f"    {line}", progress.frame)
        self.event_count += 1
