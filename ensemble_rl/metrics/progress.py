"""Progress bars that work on a terminal and in a log file."""

from __future__ import annotations

import shutil
import sys
from typing import Any

from tqdm import tqdm

_FORMAT_WITH_TOTAL = (
    "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} frames, {rate_noinv_fmt}{postfix}, "
    "{remaining} left"
)
_FORMAT_WITHOUT_TOTAL = "{n_fmt} frames, {rate_noinv_fmt}{postfix}"


def create_progress_bar(visible: bool, **options: Any) -> tqdm:
    if not sys.stderr.isatty():  # `docker logs` and `tail -f` show whole lines only.
        options["bar_format"] = options.get("bar_format", "{l_bar}{bar}{r_bar}") + "\n"
    return tqdm(
        # Without an explicit size, tqdm draws nothing on a terminal that reports a size of 0,
        # as in some containers.
        ncols=shutil.get_terminal_size((100, 24)).columns or 100,
        nrows=24,
        miniters=1,
        # A log file keeps every redraw, and a run can last days.
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=not visible,
        **options,
    )


class TrainingProgressBar:
    """Shows the frame count, the frame rate and the leader's mean return."""

    def __init__(self, frame: int, final_frame: int | None, visible: bool) -> None:
        self._bar = create_progress_bar(
            visible,
            initial=frame,
            total=final_frame,
            bar_format=_FORMAT_WITH_TOTAL if final_frame else _FORMAT_WITHOUT_TOTAL,
            postfix="no return yet",
            unit=" frames",
            unit_scale=True,
        )

    def __enter__(self) -> TrainingProgressBar:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def update(self, frame: int, leader_return: float | None, reward_per_step: float) -> None:
        if leader_return is None:
            postfix = f"reward/step {reward_per_step:.3g}"
        else:
            postfix = f"return {leader_return:.1f}"
        self._bar.set_postfix_str(postfix, refresh=False)
        self._bar.update(frame - self._bar.n)
