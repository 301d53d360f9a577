"""Experiments on a task's physics. Each takes a task on `sim=mujoco` and changes its state."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import mujoco
import numpy as np
import torch

from tests.support import scripted_grasp

_TABLE_HEIGHT = 0.53
_SLIDE_SECONDS = 0.25  # For the box to settle, and again for it to slide.
_INDEX_FLEXION = 8  # The joint that carries the whole index finger, in qpos and in an action.
_OBJECT_HEIGHT = -5
_OBJECT_VELOCITY = -6  # In qpos, and its x component in qvel.
# An object can spawn around a finger. Such an episode does not measure the contacts' stiffness.
_SPAWN_OVERLAP = 0.005


class RandomActionStatistics(NamedTuple):
    mean_speed: float
    peak_speed: float
    """Of the fingers' joints after a control step, in rad/s."""
    penetration: np.ndarray
    """The 90th and 99th percentiles of the robot's deepest contact with the object, in meters."""
    drop_rate: float
    """Episodes that ended, per environment."""
    step_seconds: float
    """CPU time of one control step of one environment."""


class ContactReader:
    """Recomputes the contacts of a task's environments from their positions."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self._data = mujoco.MjData(task.sim.model)
        self._models = [task.sim.scene.copy_model(index) for index in range(task.num_envs)]
        model = task.sim.model
        self._object = model.body_geomadr[model.jnt_bodyid[-1]]

    def read_depths(self, env_index: int) -> dict[str, float]:
        """Return the penetration of each geom that touches the object, by name, in meters."""
        model = self._models[env_index]
        data = self._data
        data.qpos[:] = self._task.sim.qpos[env_index].numpy()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths: dict[str, float] = {}
        for geoms, distance in zip(data.contact.geom, data.contact.dist):
            if self._object in geoms:
                name = model.geom(geoms.sum() - self._object).name
                depths[name] = max(depths.get(name, 0.0), -distance)
        return depths

    def read_robot_depth(self, env_index: int) -> float:
        """Return the deepest penetration of the robot into the object, or 0."""
        depths = self.read_depths(env_index)
        return max((depths[name] for name in depths.keys() - {"table", "floor"}), default=0.0)


def measure_finger_travel(task: Any) -> float:
    """Return the angle that the index finger covers in six control steps from rest, in radians."""
    scripted_grasp.place_cube(task)
    actions = scripted_grasp.compute_actions(task, scripted_grasp.ARM_START, scripted_grasp.OPEN)
    for _ in range(30):
        task.step(actions)
    start = task.sim.qpos[0, _INDEX_FLEXION].item()
    actions[:, _INDEX_FLEXION] = 1
    for _ in range(6):
        task.step(actions)
    return task.sim.qpos[0, _INDEX_FLEXION].item() - start


def start_sliding_box(task: Any, speed: float) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """Return a simulation in which a flat box at x = -0.15 starts to slide over the table along x.

    Give enough environments for one to have a flat box.
    """
    flatness = task.object_scales[:, 0] / task.object_scales[:, 2]
    index = int(flatness.argmax())
    assert flatness[index] > 2  # A friction of 1 cannot tip it over.
    model = task.sim.scene.copy_model(index)
    data = mujoco.MjData(model)
    data.qpos[-7:-4] = -0.15, -0.1, _TABLE_HEIGHT + model.geom("object").size[2]
    mujoco.mj_step(model, data, round(_SLIDE_SECONDS / model.opt.timestep))
    data.qvel[_OBJECT_VELOCITY] = speed
    return model, data


def measure_sliding_jump(task: Any, speed: float) -> float:
    """Return how far a sliding box rises, in meters. With Coulomb friction it does not rise."""
    model, data = start_sliding_box(task, speed)
    heights = []
    for _ in range(round(_SLIDE_SECONDS / model.opt.timestep)):
        mujoco.mj_step(model, data)
        heights.append(data.qpos[_OBJECT_HEIGHT])
    return float(max(heights) - _TABLE_HEIGHT - model.geom("object").size[2])


def count_held_shapes(task: Any) -> int:
    """Return the number of environments in which the cube's scripted grasp holds their box."""
    scripted_grasp.place_cube(task)
    half_heights = task.object_scales[:, 2] * task.settings.objectBaseSize / 2
    task.sim.qpos[:, _OBJECT_HEIGHT] = _TABLE_HEIGHT + half_heights
    *_, last = scripted_grasp.grasp_and_lift(task, position=(0, 0, 0.555))
    return int(last.episode["held"].sum())


def measure_random_actions(task: Any, fingers: slice, step_count: int) -> RandomActionStatistics:
    """Step with an untrained policy's actions, N(0, 1). `fingers` selects columns of qvel."""
    generator = torch.Generator().manual_seed(0)
    contacts = ContactReader(task)
    speeds = []
    depths = []
    seconds = 0.0
    episode_count = 0
    spawned_inside = np.zeros(task.num_envs, dtype=bool)
    for actions in torch.randn(step_count, task.num_envs, task.num_actions, generator=generator):
        for index in range(task.num_envs):
            depth = contacts.read_robot_depth(index)
            if task.clock[index] == 0:
                spawned_inside[index] = depth > _SPAWN_OVERLAP
            elif depth and not spawned_inside[index]:
                depths.append(depth)
        start = time.process_time()
        episode_count += int(task.step(actions).done.sum())
        seconds += time.process_time() - start
        speeds.append(task.sim.qvel[:, fingers].abs())
    return RandomActionStatistics(
        torch.stack(speeds).mean().item(),
        torch.stack(speeds).max().item(),
        np.quantile(depths, (0.9, 0.99)),
        episode_count / task.num_envs,
        seconds / step_count / task.num_envs,
    )
