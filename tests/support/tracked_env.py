"""A minimal Gymnasium task that tracks its open instances and can fail in a chosen step."""

import os
import signal
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np

from tests.support.commands import config_overrides

TRACKED_TASK = ["task=Gymnasium", f"task.id={__name__}:Tracked-v0"]
TRACKED_RUN = [
    *TRACKED_TASK,
    "train=SAPG",
    "num_policies=2",
    "num_envs=2",
    "train.params.network.mlp.units=[4]",
    *config_overrides(horizon_length=4, mini_epochs=1, minibatch_size=8),
]


class TrackedEnv(gymnasium.Env):
    """In step `failing_step`, counted from 1, it has the `failure` error, interrupt or kill."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    open_instances: ClassVar[list] = []

    def __init__(self, failing_step=None, failure="error"):
        self.failing_step = failing_step
        self.failure = failure
        self.step_count = 0
        self.open_instances.append(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        if self.step_count == self.failing_step:
            if self.failure == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.failure == "interrupt":
                raise KeyboardInterrupt
            raise RuntimeError("injected failure")
        return np.zeros(1, np.float32), float(action[0]), False, False, {}

    def close(self):
        self.open_instances.remove(self)


def read_files(directory="runs"):
    """Return the content of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


gymnasium.register("Tracked-v0", TrackedEnv, max_episode_steps=2)
