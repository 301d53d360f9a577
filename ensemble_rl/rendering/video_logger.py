"""Logs videos of the leader to TensorBoard. They are rendered in the background."""

from __future__ import annotations

import io
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable

from PIL import Image
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from ensemble_rl.errors import RunError
from ensemble_rl.rendering.render_target import RenderTarget
from ensemble_rl.rendering.video_recorder import VideoRecorder


class VideoLogger:
    """Records `length` steps of training every `interval` steps, one video at a time."""

    def __init__(
        self,
        get_target: Callable[[], RenderTarget],
        writer: SummaryWriter,
        interval: int,
        length: int,
    ) -> None:
        self._get_target = get_target
        self._writer = writer
        self._interval = interval
        self._length = length
        self._recorder: VideoRecorder | None = None
        self._pending_video: Future[bytes] | None = None
        self._executor = ThreadPoolExecutor(1)
        self._is_enabled = True
        self._steps_until_start = 0

    def after_step(self) -> None:
        self._steps_until_start -= 1
        is_idle = self._is_enabled and not (self._recorder or self._pending_video)
        if is_idle and self._steps_until_start <= 0:
            self._recorder = VideoRecorder(self._get_target(), ".gif", self._length)
            self._steps_until_start = self._interval
        if self._recorder:
            self._recorder.record_step()

    def after_iteration(self, frame: int, is_last: bool) -> None:
        """Start encoding a complete recording, and log a video whose encoding has finished."""
        if self._recorder and (is_last or self._recorder.is_complete):
            self._pending_video = self._executor.submit(self._recorder.encode_video)
            self._recorder = None
        if self._pending_video and (is_last or self._pending_video.done()):
            try:
                self._log_gif(self._pending_video.result(), frame)
            except (RunError, OSError) as error:
                self._is_enabled = False
                print(f"warning: {error}\nTraining continues without videos.", file=sys.stderr)
            self._pending_video = None

    def _log_gif(self, gif: bytes, frame: int) -> None:
        summary = Summary()
        image = summary.value.add(tag="video/leader").image
        image.width, image.height = Image.open(io.BytesIO(gif)).size
        image.encoded_image_string = gif
        self._writer.file_writer.add_summary(summary, frame)
