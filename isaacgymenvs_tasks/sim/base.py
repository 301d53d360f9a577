"""The interface between a task and a simulator backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import mujoco
import torch
from torch import Tensor

from isaacgymenvs_tasks.sim.scene import Scene


class Simulator(ABC):
    """Simulates N copies of one scene.

    The tensors are views of the engine's memory, in its floating-point type. They have the names
    and shapes of MjData's fields, with a leading environment axis. Write to them in place and
    never rebind them.
    """

    qpos: Tensor
    qvel: Tensor
    act: Tensor
    qacc_warmstart: Tensor
    ctrl: Tensor
    xfrc_applied: Tensor
    mocap_pos: Tensor
    mocap_quat: Tensor
    sensordata: Tensor
    """Read only. Position and velocity sensors describe the current state. Force and contact
    sensors describe the last substep, and read 0 after a `refresh`."""
    M: Tensor
    cdof: Tensor
    subtree_com: Tensor
    """`M`, `cdof` and `subtree_com` are read only, and need a scene with `exposes_dynamics`."""
    editable: dict[str, Tensor]
    """The scene's `editable` fields, shaped as in MjModel. Derived fields are not recomputed."""

    def __init__(self, scene: Scene, num_envs: int, device: str) -> None:
        self.scene = scene
        self.model = scene.model
        self.num_envs = num_envs
        self.device = torch.device(device)
        self.control_dt = float(scene.model.opt.timestep) * scene.substeps
        self._output_fields = ("sensordata", *(_DYNAMICS_FIELDS if scene.exposes_dynamics else ()))
        is_force_sensor = self.model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC.value
        self._has_force_sensors = bool(is_force_sensor.any())
        self._force_columns = torch.from_numpy(is_force_sensor.repeat(self.model.sensor_dim)).to(
            self.device
        )

    @abstractmethod
    def step(self) -> None:
        """Advance every environment by one control step."""

    def refresh(self, moved: Tensor) -> None:
        """Update the sensors after writes to the state of the environments in `moved` [N]."""
        self._update_kinematic_sensors(moved)
        if self._has_force_sensors:
            self.sensordata.masked_fill_(moved[:, None] & self._force_columns, 0)

    @abstractmethod
    def _update_kinematic_sensors(self, moved: Tensor) -> None:
        """Update the position and velocity sensors, at least in the mask `moved` [N]."""

    @abstractmethod
    def may_select(self, mask: Tensor) -> bool:
        """Return False if `mask` is known to be empty. This never synchronizes with a GPU."""

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that, after a `refresh`, determine the whole simulation."""
        return {**{name: getattr(self, name) for name in WRITABLE_FIELDS}, **self.editable}

    def take_overflows(self) -> dict[str, int]:
        """Return and reset the counts of environments with a buffer overflow, by setting name."""
        return {}

    def bytes_per_env(self) -> int:
        """Return a lower bound on the memory of one environment."""
        arrays: list[Any] = [*self.state().values(), self.sensordata, *self.scene.variants.values()]
        return sum(rows[0].nbytes for rows in arrays)

    def sensor_columns(self, first: str, last: str | None = None) -> slice:
        """Return the columns of `sensordata` from the sensor `first` through the sensor `last`."""
        start = self.model.sensor(first)
        end = self.model.sensor(last or first)
        return slice(int(start.adr[0]), int(end.adr[0] + end.dim[0]))


WRITABLE_FIELDS = (
    "qpos",
    "qvel",
    "act",
    "qacc_warmstart",
    "ctrl",
    "xfrc_applied",
    "mocap_pos",
    "mocap_quat",
)
_DYNAMICS_FIELDS = ("M", "cdof", "subtree_com")
