"""Renders a grid of a task's frames, with a run's policy or zero actions. Needs OSMesa or EGL.

MUJOCO_GL=osmesa python -m benchmarks.pictures out.jpg task=NAME [--steps 0 20 40] [checkpoint=RUN]
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
import torch
from PIL import Image

from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.rendering.render_worker import render_frames
from ensemble_rl.rendering.video_recorder import convert_to_numpy
from ensemble_rl.runner.builder import build_player
from ensemble_rl.runner.run_spec import resolve_run_spec

_HEIGHT = 360
_WIDTH = 480
_COLUMNS = 4


def save_grid(frames: list[np.ndarray], path: str) -> None:
    grid = Image.new(
        "RGB", (_WIDTH * min(len(frames), _COLUMNS), _HEIGHT * -(-len(frames) // _COLUMNS))
    )
    for index, pixels in enumerate(frames):
        grid.paste(
            Image.fromarray(pixels), (index % _COLUMNS * _WIDTH, index // _COLUMNS * _HEIGHT)
        )
    grid.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--steps", nargs="+", type=int, default=[20])
    options, settings = parser.parse_known_args()
    has_policy = any(setting.startswith("checkpoint=") for setting in settings)
    spec = resolve_run_spec(
        ["sim=mujoco", "num_envs=1", "test=True" if has_policy else "train=PPO", *settings]
    )
    env: Any = create_env_factory(to_dict(spec.config), spec.hardware)(1, spec.seed)
    player = build_player(spec, env) if has_policy else None
    observations = env.reset()
    dones = None
    target = env.get_render_target(0)
    poses = []
    for step in range(max(options.steps) + 1):
        if step in options.steps:
            poses.append(convert_to_numpy(target.capture_pose()))
        actions = torch.zeros(1, env.task.num_actions)
        if player:
            actions = player.get_action(observations, True, dones)
        observations, _, dones, _ = env.step(actions)
    save_grid(list(render_frames(target.model, poses, (_HEIGHT, _WIDTH))), options.output)


if __name__ == "__main__":
    main()
