"""The GPU backend: MuJoCo Warp, replayed from CUDA graphs. It also runs, slowly, on a CPU."""

from __future__ import annotations

import gc
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable, Iterable
from unittest import mock

import mujoco
import mujoco_warp as mjwarp
import numpy as np
import torch
import warp as wp
from torch import Tensor

from isaacgymenvs_tasks.sim.base import WRITABLE_FIELDS, Simulator
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.sim.warp_kinematics import (
    KINEMATIC_STAGES,
    KinematicsCache,
    compute_kinematics,
)

# Warp has no per-body bounding hierarchy and no cached inertia diagonal.
_CPU_ONLY_FIELDS = ("bvh_aabb", "dof_M0")
_Overflow = mjwarp.OverflowType
_OVERFLOW_BITS = {
    "maxContacts": int(_Overflow.BROADPHASE | _Overflow.NARROWPHASE | _Overflow.CCD),
    "maxConstraints": int(_Overflow.NEFC | _Overflow.NJMAX_NNZ),
}


class WarpSimulator(Simulator):
    def __init__(self, scene: Scene, num_envs: int, device: str) -> None:
        super().__init__(scene, num_envs, device)
        wp.config.log_level = wp.LOG_WARNING
        wp.init()
        self._warp_device = wp.device_from_torch(self.device)
        variants = {k: v for k, v in scene.variants.items() if k not in _CPU_ONLY_FIELDS}
        for name in scene.editable:
            shared = variants.get(name, getattr(scene.model, name)[None])
            variants[name] = shared[np.arange(num_envs) % len(shared)]
        with wp.ScopedDevice(self._warp_device):
            # Warp reads a per-world field at world % rows, as `Scene.variants` specifies.
            self._model = mjwarp.put_model(scene.model, {k: len(v) for k, v in variants.items()})
            wp.synchronize_device()  # torch writes to the model next, on another stream.
            for name, values in variants.items():
                rows = wp.to_torch(getattr(self._model, name))
                rows.copy_(torch.from_numpy(values.astype(np.float32)).reshape(rows.shape))
            self._data = mjwarp.make_data(
                scene.model, num_envs, nconmax=scene.max_contacts, njmax=scene.max_constraints
            )
        self._model.opt.warn_overflow = False  # It would print at every step.
        self._overflow = wp.to_torch(self._data.overflow)
        for name in (*WRITABLE_FIELDS, *self._output_fields):
            setattr(self, name, wp.to_torch(getattr(self._data, name)))
        self.editable = {
            name: wp.to_torch(getattr(self._model, name)).view(variants[name].shape)
            for name in scene.editable
        }
        self._captures_graphs = True
        initial = {name: tensor.clone() for name, tensor in self.state().items()}
        self._kinematics_cache = self._create_kinematics_cache()
        for name in ("qpos", "qvel"):  # The cache's validation has modified them.
            getattr(self, name).copy_(initial[name])
        self._launch_step = self._create_launcher(self._run_substeps)
        self._launch_sensor_update = self._create_launcher(self._update_sensors)
        # Undo the steps that `_create_launcher` has taken.
        for name, tensor in self.state().items():
            tensor.copy_(initial[name])
        self._overflow.zero_()

    def step(self) -> None:
        self._launch_step()

    def _update_kinematic_sensors(self, moved: Tensor) -> None:
        self._launch_sensor_update()

    def may_select(self, mask: Tensor) -> bool:
        return True

    def take_overflows(self) -> dict[str, int]:
        counts = {
            key: int((self._overflow & bits).count_nonzero())
            for key, bits in _OVERFLOW_BITS.items()
        }
        self._overflow.zero_()
        return counts

    def _create_kinematics_cache(self) -> KinematicsCache | None:
        """Return None if the model uses sleep itself, or if the cache fails its validation."""
        if self._model.opt.enableflags & mjwarp.EnableBit.SLEEP:
            return None
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)  # Warp runs on another stream until the capture.
        try:
            with wp.ScopedDevice(self._warp_device):
                cache = KinematicsCache(self._model, self._data, self.state())
                cache.validate()
        except Exception as error:
            _report_fallback("the check of cached kinematics", error)
            return None
        return cache

    def _run_substeps(self) -> None:
        if self._kinematics_cache:
            self._kinematics_cache.update()  # The task may have written since the last refresh.
        for substep in range(self.scene.substeps):
            _step_without(self._list_redundant_stages(substep), self._model, self._data)
        self._update_sensors(all_worlds=True)

    def _list_redundant_stages(self, substep: int) -> list[str]:
        """Return the stages of `mjwarp.step` whose results are already known, or are never read."""
        model = self.model
        stages: list[str] = []
        if substep == 0 and self._kinematics_cache:
            stages += KINEMATIC_STAGES
        if mujoco.mjtObj.mjOBJ_CAMERA.value not in (*model.sensor_objtype, *model.sensor_reftype):
            stages.append("camlight")
        if not model.nhistory:  # A sensor with a delay or an interval samples every substep.
            stages += ["sensor_pos", "sensor_vel"]
            if substep < self.scene.substeps - 1:
                stages.append("sensor_acc")
        return stages

    def _update_sensors(self, all_worlds: bool = False) -> None:
        """Update the position and velocity sensors, without collision detection or the solver."""
        if self._kinematics_cache:
            self._kinematics_cache.update(all_worlds)
        else:
            compute_kinematics(self._model, self._data)
        mjwarp.sensor_pos(self._model, self._data)
        mjwarp.sensor_vel(self._model, self._data)
        if self.scene.exposes_dynamics:
            mjwarp.crb(self._model, self._data)

    def _create_launcher(self, function: Callable[[], None]) -> Callable[[], None]:
        """Run `function` to compile its kernels, and return a callable that launches them."""

        def launch_kernels(stream: wp.Stream | None = None) -> None:
            with wp.ScopedDevice(self._warp_device), wp.ScopedStream(stream):
                function()

        if self.device.type != "cuda":
            launch_kernels()  # Compiles now, before the training loop defers signals.
            return launch_kernels

        torch.cuda.synchronize(self.device)
        launch_kernels()  # Compiles and loads the kernels, which capture forbids.
        wp.synchronize_device(self._warp_device)
        # On torch's stream the kernels are ordered with the task's operations without a sync.
        stream = wp.stream_from_torch(torch.cuda.current_stream(self.device))
        return self._capture(function, stream) or partial(launch_kernels, stream)

    def _capture(self, function: Callable[[], None], stream: Any) -> Callable[[], None] | None:
        """Return the replay of `function` on `stream`, or None once a capture has failed."""
        if not self._captures_graphs:
            return None
        # A collected Warp array frees device memory, and that would abort the capture.
        gc.disable()
        try:
            with wp.ScopedDevice(self._warp_device), wp.ScopedCapture() as capture:
                function()
            replay = partial(wp.capture_launch, capture.graph, stream=stream)
            replay()  # The first launch instantiates the graph, which can also fail.
        except Exception as error:
            self._captures_graphs = False
            _report_fallback("physics capture", error)
            return None
        finally:
            gc.enable()
        return replay


def _step_without(stages: Iterable[str], model: Any, data: Any) -> None:
    """Run `mjwarp.step`, and omit its first call of each of `stages`.

    MuJoCo Warp has no equivalent of `mj_forwardSkip`, so the stages are replaced in their modules
    while the kernels are launched. Later calls, which RK4 makes at other states, do run.
    """
    with ExitStack() as patches:
        for name in stages:
            stage = getattr(mjwarp, name)
            module = sys.modules[stage.__module__]
            patches.enter_context(mock.patch.object(module, name, _skip_first_call(stage)))
        mjwarp.step(model, data)


def _skip_first_call(function: Callable[..., None]) -> Callable[..., None]:
    was_called = False

    def call(*args: Any, **kwargs: Any) -> None:
        nonlocal was_called
        if was_called:
            function(*args, **kwargs)
        was_called = True

    return call


def _report_fallback(operation: str, error: Exception) -> None:
    cause = repr(error)[:200]
    print(f"note: {operation} ended with {cause}; continuing eagerly.", file=sys.stderr)
