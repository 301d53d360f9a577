"""AllegroKuka tasks without physics, in which a test sets every position."""

import torch

from tests.support.tasks import make_task, refresh_sensors


def make_frozen_kuka(name, joint_angles, goal_position, **settings):
    """Return a task with one environment at rest, whose physics step only updates the sensors."""
    task = make_task(name, 1, **settings)
    task.sim.step = lambda: refresh_sensors(task)
    task.reset()
    task.sim.qpos[0, : len(joint_angles)] = torch.tensor(joint_angles)
    task.sim.qvel[:] = 0
    task.goal_keypoints[:] = task.keypoint_offsets + torch.tensor(goal_position)
    task.previous_sums = {}
    return task


def step_with_object(task, position, orientation=(1, 0, 0, 0)):
    """Step with the object at the given pose, and return the transition and its reward terms."""
    task.sim.qpos[0, -7:] = torch.tensor([*position, *orientation])
    step = task.step(torch.zeros(1, task.num_actions))
    prefix = "reward_"
    sums = {
        name[len(prefix) :]: value.item()
        for name, value in step.episode.items()
        if name.startswith(prefix)
    }
    terms = {name: value - task.previous_sums.get(name, 0) for name, value in sums.items()}
    task.previous_sums = sums
    return step, terms
