"""Feedback controllers that solve the Franka tasks from their observations alone."""

from math import pi

import torch

OPEN = 1.0
CLOSE = -1.0
TABLE_HEIGHT = 1.025


def split_observation(observation):
    """Return the cube's quaternion and position, the target offset, the grip pose, the fingers."""
    return observation.split((4, 3, 3, 3, 4, 2), 1)


def compute_actions(observation, point, yaw, fingers):
    """Return the actions [N, 7] that move the grip to `point`, facing down at `yaw`."""
    *_, grip, orientation, _ = split_observation(observation)
    translation = 2 * (point - grip) / 0.1
    translation = translation / translation.norm(dim=1, keepdim=True).clamp(min=1)
    # Multiply the target quaternion, (cos, sin, 0, 0) in xyzw, by the inverse of the grip's.
    x, y, z, w = orientation.unbind(1)
    cos = (yaw / 2).cos()
    sin = (yaw / 2).sin()
    axis = torch.stack((cos * w - sin * z, sin * w + cos * z, sin * x - cos * y), 1)
    rotation = 6 * axis * (cos * x + sin * y).sign()[:, None]
    return torch.cat((translation, rotation, fingers[:, None]), 1)


def replace_height(point, height):
    raised = point.clone()
    raised[:, 2] = TABLE_HEIGHT + height
    return raised


class StackController:
    """Follows the waypoints in order: above the cube, down, close, up, across, down, away."""

    def __init__(self, num_envs):
        self.phase = torch.zeros(num_envs, dtype=torch.long)

    def __call__(self, observation):
        orientation, cube, to_target, grip, _, fingers = split_observation(observation)
        # The grip position that centers the cube.
        stack_position = cube + to_target + (grip - cube)
        waypoints = torch.stack(
            (
                replace_height(cube, 0.1),
                replace_height(cube, 0.025),
                replace_height(cube, 0.025),
                replace_height(grip, 0.14),
                replace_height(stack_position, 0.14),
                replace_height(stack_position, 0.097),
                replace_height(grip, 0.2),
            )
        )
        point = waypoints[self.phase, torch.arange(len(cube))]
        yaw = 2 * torch.atan2(orientation[:, 2], orientation[:, 3])
        yaw = (yaw + pi / 4) % (pi / 2) - pi / 4
        holding = (self.phase >= 2) & (self.phase <= 5)
        arrived = (point - grip).norm(dim=1) < 0.008
        self.phase += torch.where(self.phase == 2, fingers.sum(1) < 0.052, arrived)
        self.phase.clamp_(max=6)
        return compute_actions(observation, point, yaw, torch.where(holding, CLOSE, OPEN))


class PushController:
    """Pushes the cube with closed fingers, and moves over it whenever they are not behind it."""

    def __init__(self, num_envs):
        self.pushing = torch.zeros(num_envs, dtype=torch.bool)

    def __call__(self, observation):
        _, cube, to_goal, grip, _, _ = split_observation(observation)
        distance = to_goal[:, :2].norm(dim=1, keepdim=True)
        direction = torch.nn.functional.pad(to_goal[:, :2] / distance, (0, 1))
        grip_to_cube = replace_height(cube, 0) - replace_height(grip, 0)
        forward_offset = (grip_to_cube * direction).sum(1, keepdim=True)
        lateral_offset = grip_to_cube - forward_offset * direction

        behind = cube - 0.06 * direction
        is_behind = (behind - grip)[:, :2].norm(dim=1) < 0.015
        height = grip[:, 2] - TABLE_HEIGHT
        self.pushing |= is_behind & (height < 0.025)
        self.pushing &= (lateral_offset.norm(dim=1) < 0.03) & (forward_offset[:, 0] > 0)

        over = torch.where((height > 0.065)[:, None], behind, grip)
        approach = torch.where(
            is_behind[:, None], replace_height(behind, 0.016), replace_height(over, 0.09)
        )
        step_size = (0.01 + 0.2 * distance).clamp(max=0.025)
        push = replace_height(grip + step_size * (direction + 60 * lateral_offset), 0.016)
        point = torch.where(self.pushing[:, None], push, approach)
        zero_yaw = torch.zeros(len(cube))
        return compute_actions(observation, point, zero_yaw, zero_yaw + CLOSE)


def run_first_episodes(task, controller):
    """Return each environment's measures at the end of its first episode."""
    observation = task.reset()
    measures = {}
    finished = torch.zeros(task.num_envs, dtype=torch.bool)
    while not finished.all():
        step = task.step(controller(observation))
        for name, values in step.episode.items():
            measures[name] = torch.where(finished, measures.get(name, values), values)
        observation = step.observation
        finished = finished | step.done
    return measures
