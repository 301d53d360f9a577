import io
import json
import sys
from concurrent.futures import Future, wait
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from ensemble_rl.cli import main
from ensemble_rl.rendering import video_recorder
from tests.support.commands import (
    ROOT,
    SMALL_NETWORK,
    config_overrides,
    load_run_checkpoint,
    run_train_command,
)
from tests.support.gymnasium_tasks import get_task_id

SMALL_RUN = [
    "task=AllegroKukaThrow",
    "sim=mujoco",
    "num_envs=6",
    "task.env.episodeLength=12",
    *SMALL_NETWORK,
]
CAPTURE_VIDEO = ["capture_video=True", "capture_video_len=12", "capture_video_freq=20"]
CHECKPOINT = str(ROOT / "tests/data/format_2.pth")


@pytest.fixture(autouse=True)
def unset_display_variables(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)


def read_frames(path):
    """Return a video's RGB frames as signed integers [frames, height, width, 3]."""
    with av.open(path) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode()]
    return np.stack(frames).astype(np.int16)


def assert_frames_show_motion(frames):
    assert all(frame.std() > 10 for frame in frames)
    assert (np.abs(frames[-1] - frames[0]) > 30).mean() > 0.001


def test_eval_records_requested_policy_and_reports_metric_with_tolerance(capsys):
    last_frames = []
    for policy in ("0", "3"):
        options = ["--episodes", "2", "--policy", policy, "--video", "out.mp4", "--json"]
        assert main(["eval", CHECKPOINT, "--sim", "mujoco", *options]) == 0
        output = capsys.readouterr()
        frames = read_frames("out.mp4")
        assert_frames_show_motion(frames)
        last_frames.append(frames[-1])
    assert (np.abs(last_frames[0] - last_frames[1]) > 30).any()
    scores = json.loads(output.out)
    assert scores["metric"] == "successes"
    assert scores["success_tolerance"] == pytest.approx(0.6)
    assert f"successes {scores['successes_mean']:.3f}, at a tolerance of 0.6" in output.err


@pytest.mark.parametrize("task_id", ["Hopper-v4", get_task_id("MovingBar")])
def test_eval_records_gymnasium_task(task_id):
    overrides = ["task=Gymnasium", f"task.id={task_id}", "train=SAPG", "num_envs=6"]
    short_update = config_overrides(horizon_length=16, mini_epochs=1)
    assert run_train_command(*overrides, *short_update, "max_iterations=1", "experiment=a") == 0
    time_limit = "+task.env.max_episode_steps=24"
    assert main(["eval", "runs/a", time_limit, "--episodes", "1", "--video", "out.mp4"]) == 0
    # The last frame may show the next episode's initial state.
    assert_frames_show_motion(read_frames("out.mp4")[[0, -2]])


def test_capture_video_logs_gif_without_changing_weights():
    assert run_train_command(*SMALL_RUN, "max_iterations=2", "experiment=reference") == 0
    assert run_train_command(*SMALL_RUN, *CAPTURE_VIDEO, "max_iterations=2", "experiment=a") == 0
    event = EventAccumulator("runs/a/summaries").Reload().Images("video/leader")[0]
    gif = Image.open(io.BytesIO(event.encoded_image_string))
    frames = np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)])
    assert_frames_show_motion(frames.astype(np.int16))
    assert_close(
        load_run_checkpoint("a")["model"], load_run_checkpoint("reference")["model"], atol=0, rtol=0
    )


def test_missing_gl_backend_warns_once_in_training_and_fails_eval(monkeypatch, capsys):
    monkeypatch.setattr(video_recorder, "_GL_BACKENDS", ("disable",))
    # Waiting for each encoding makes it fail in the iteration that recorded it. Four iterations of
    # 16 steps then reach the start of a second and a third video.
    monkeypatch.setattr(Future, "done", lambda future: bool(wait([future]).done))
    overrides = [
        *SMALL_RUN,
        *CAPTURE_VIDEO,
        *config_overrides(horizon_length=16, print_stats=False),
    ]
    assert run_train_command(*overrides, "max_iterations=4", "experiment=a") == 0
    assert capsys.readouterr().err.count("Cannot render a video") == 1
    assert load_run_checkpoint("a")["epoch"] == 4
    assert main(["eval", "runs/a", "--episodes", "1", "--video", "out.mp4"]) == 1
    assert "libosmesa6" in capsys.readouterr().err
    assert not Path("out.mp4").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--video out.avi", ".mp4 or .gif"),
        ("--video no/out.mp4", "--video no/out.mp4 must be a file in"),
        ("headless=False", "display"),
    ],
)
def test_eval_rejects_invalid_video_path_or_missing_display(arguments, expected, capsys):
    assert main(["eval", CHECKPOINT, *arguments.split()]) == 2
    assert expected in capsys.readouterr().err


def test_viewer_displays_each_step_until_closed(monkeypatch):
    body_positions = []

    def launch_passive(model, data):
        return nullcontext(
            SimpleNamespace(
                cam=SimpleNamespace(),
                lock=nullcontext,
                sync=lambda: body_positions.append(data.xpos.copy()),
                is_running=lambda: len(body_positions) < 5,
            )
        )

    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setitem(
        sys.modules, "mujoco.viewer", SimpleNamespace(launch_passive=launch_passive)
    )
    assert (
        run_train_command("test=True", "headless=False", "sim=mujoco", f"checkpoint={CHECKPOINT}")
        == 0
    )
    assert len(body_positions) == 5
    assert np.abs(body_positions[-1] - body_positions[0]).max() > 1e-3
