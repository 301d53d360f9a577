"""Renders recorded poses to a video file. It runs as a script in a subprocess, without torch.

MuJoCo selects one OpenGL backend when it is imported, and a missing library can crash the process.
"""

from __future__ import annotations

import pickle
import sys
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Iterable, Iterator, Mapping

import numpy as np

if TYPE_CHECKING:
    from mujoco import MjData, MjModel

VIDEO_SIZES = {".mp4": (480, 640), ".gif": (240, 320)}
"""The (height, width) of each supported format."""
FREE_CAMERA_ID = -1
_SHADOW_MAP_SIZE = 1024  # MuJoCo's default size is slow with software rendering.


def render_frames(
    model: MjModel, poses: Iterable[Mapping[str, np.ndarray]], size: tuple[int, int]
) -> Iterator[np.ndarray]:
    """Yield an RGB frame [height, width, 3] for each pose. `size` is (height, width)."""
    import mujoco

    model.vis.global_.offheight, model.vis.global_.offwidth = size
    model.vis.quality.shadowsize = _SHADOW_MAP_SIZE
    data = mujoco.MjData(model)
    camera_id = select_camera(model)
    with mujoco.Renderer(model, *size) as renderer:
        for pose in poses:
            apply_pose(model, data, pose)
            renderer.update_scene(data, camera_id)
            yield renderer.render()


def apply_pose(model: MjModel, data: MjData, pose: Mapping[str, np.ndarray]) -> None:
    """Write each field of `pose` to `data` or `model`, and run forward kinematics."""
    import mujoco

    for name, values in pose.items():
        getattr(data if hasattr(data, name) else model, name)[:] = values
    mujoco.mj_fwdKinematics(model, data)


def select_camera(model: MjModel) -> int:
    """Return the ID of the camera named `view`, else of the first camera, else of the free one."""
    names = [model.camera(index).name for index in range(model.ncam)]
    if "view" in names:
        return names.index("view")
    return 0 if names else FREE_CAMERA_ID


def _write_mp4(path: str, frames: Iterable[np.ndarray], frame_rate: float) -> None:
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", Fraction(frame_rate).limit_denominator(1000))
        for index, frame in enumerate(frames):
            if index == 0:  # H.264 requires even dimensions.
                stream.height, stream.width = (length // 2 * 2 for length in frame.shape[:2])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def _write_gif(path: str, frames: Iterable[np.ndarray], frame_rate: float) -> None:
    from PIL import Image

    height, width = VIDEO_SIZES[".gif"]
    images = [Image.fromarray(frame) for frame in frames]
    for image in images:
        image.thumbnail((width, height))
    duration_ms = round(1000 / frame_rate)
    images[0].save(path, save_all=True, append_images=images[1:], duration=duration_ms, loop=0)


def main(recording_path: str, video_path: str) -> None:
    # The parent process wrote this file to a private temporary directory, so it is trusted.
    model, poses, frame_rate = pickle.loads(Path(recording_path).read_bytes())
    suffix = Path(video_path).suffix
    frames = poses if model is None else render_frames(model, poses, VIDEO_SIZES[suffix])
    write_video = {".mp4": _write_mp4, ".gif": _write_gif}[suffix]
    write_video(video_path, frames, frame_rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
