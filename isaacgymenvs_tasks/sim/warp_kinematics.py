"""Computes MuJoCo Warp's poses and velocities only for the worlds whose state has changed."""

from __future__ import annotations

import copy
from typing import Any, Mapping, no_type_check

import mujoco_warp as mjwarp
import torch
import warp as wp
from torch import Tensor

KINEMATIC_STAGES = ("kinematics", "com_pos", "com_vel")

# Entries of `Simulator.state` that the stages do not read. Any other entry is compared.
_UNREAD_FIELDS = (
    *("act", "qacc_warmstart", "ctrl", "xfrc_applied"),
    *("geom_size", "geom_aabb", "geom_rbound"),
)
_OUTPUT_FIELDS = (
    *("xpos", "xquat", "xipos", "geom_xpos", "geom_xquat", "site_xpos", "site_xquat"),
    *("subtree_com", "cinert", "cdof", "cvel", "cdof_dot"),
)
_TOLERANCE = 1e-4


def compute_kinematics(model: Any, data: Any) -> None:
    for stage in KINEMATIC_STAGES:
        getattr(mjwarp, stage)(model, data)


@wp.kernel(enable_backward=False)
@no_type_check  # Warp compiles the body, under its own typing rules.
def _mark_changed_worlds(
    values: wp.array2d[int], snapshot: wp.array2d[int], tree_awake: wp.array2d[int]
) -> None:
    world, column = wp.tid()
    if values[world, column] != snapshot[world, column]:
        snapshot[world, column] = values[world, column]
        for tree in range(tree_awake.shape[1]):
            tree_awake[world, tree] = 1


class KinematicsCache:
    """Detects writes by comparing the state's bits with a snapshot from the last update.

    The stages take no mask, but they skip sleeping trees. So they run on shallow copies of the
    model and the data in which sleep is enabled, and only the changed worlds are awake.
    """

    def __init__(self, model: Any, data: Any, state: Mapping[str, Tensor]) -> None:
        self._model = model
        self._data = data
        self._masked_model = copy.copy(model)
        self._masked_model.opt = copy.copy(model.opt)
        self._masked_model.opt.enableflags |= int(mjwarp.EnableBit.SLEEP)
        self._masked_data = copy.copy(data)
        self._masked_data.tree_awake = wp.zeros_like(data.tree_awake)
        fields = [
            wp.from_torch(tensor.view(len(tensor), -1).view(torch.int32))
            for name, tensor in state.items()
            if name not in _UNREAD_FIELDS and tensor.numel()
        ]
        self._fields_and_snapshots = [(field, wp.zeros_like(field)) for field in fields]

    def update(self, all_worlds: bool = False) -> None:
        """Update the changed worlds. Set `all_worlds` after a step has overwritten the results."""
        tree_awake = self._masked_data.tree_awake
        tree_awake.fill_(int(all_worlds))
        for field, snapshot in self._fields_and_snapshots:
            wp.launch(_mark_changed_worlds, field.shape, [field, snapshot, tree_awake])
        compute_kinematics(self._masked_model, self._masked_data)

    def validate(self) -> None:
        """Modify every second world, and raise RuntimeError unless `update` equals a full pass."""
        self.update(all_worlds=True)
        for array in (self._data.qpos, self._data.qvel):
            values = array.numpy().copy()
            values[::2] += 0.1
            array.assign(values)
        self.update()
        outputs = {name: getattr(self._data, name) for name in _OUTPUT_FIELDS}
        results = {name: wp.clone(array) for name, array in outputs.items()}
        compute_kinematics(self._model, self._data)
        wp.synchronize_device()
        for name, array in outputs.items():
            actual, expected = wp.to_torch(results[name]), wp.to_torch(array)
            if not torch.allclose(actual, expected, _TOLERANCE, _TOLERANCE, equal_nan=True):
                raise RuntimeError(f"{name} differs from the result of a full pass")
