"""The CPU backend: `mujoco.batch` on all cores."""

from __future__ import annotations

import copy
import warnings

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from isaacgymenvs_tasks.sim.base import WRITABLE_FIELDS, Simulator
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.sim.threads import get_thread_count

_SENSOR_STAGE = mujoco.mjtStage.mjSTAGE_VEL.value


class MujocoSimulator(Simulator):
    def __init__(self, scene: Scene, num_envs: int, device: str) -> None:
        super().__init__(scene, num_envs, device)
        model = copy.copy(scene.model)
        # MuJoCo would silently reset a diverged environment, but the task must end its episode.
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        if scene.editable:  # Edits do not update the bounding volume hierarchies.
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
        # The default handler writes a log file into the working directory.
        mujoco.set_mju_user_warning(_forward_warning)
        self._batch = Batch(model, num_envs, get_thread_count())
        for name, variants in scene.variants.items():
            self._batch.expand(name)[:] = variants[np.arange(num_envs) % len(variants)]
        self.editable = {
            name: torch.from_numpy(self._batch.expand(name)) for name in scene.editable
        }
        for name in WRITABLE_FIELDS:
            setattr(self, name, torch.from_numpy(self._batch.bind(name)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            for name in self._output_fields:
                setattr(self, name, torch.from_numpy(self._batch.bind(name)))

    def step(self) -> None:
        self._batch.step(nstep=self.scene.substeps, stage=_SENSOR_STAGE)

    def _update_kinematic_sensors(self, moved: Tensor) -> None:
        self._batch.forward(np.flatnonzero(moved.numpy()), stage=_SENSOR_STAGE)

    def may_select(self, mask: Tensor) -> bool:
        return bool(mask.any())


def _forward_warning(message: str) -> None:
    if "simulation is unstable" not in message:  # The task reports divergence itself.
        warnings.warn(message, stacklevel=1)
