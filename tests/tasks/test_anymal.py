from math import cos, exp, pi, sin

import mujoco
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support.tasks import BACKENDS, ON_WARP, make_task, refresh_sensors

DEFAULT_ANGLES = torch.tensor(
    [0.03, 0.4, -0.8, 0.03, -0.4, 0.8, -0.03, 0.4, -0.8, -0.03, -0.4, 0.8]
)


def make_airborne_task():
    """Return a task in the air, with a yaw of 90 degrees and a roll of 0.3, so +y is forward."""
    task = make_task("Anymal", 2)
    task.reset()
    quaternion = np.empty(4)
    mujoco.mju_euler2Quat(quaternion, np.array([0.3, 0, pi / 2]), "XYZ")
    task.sim.qpos[:] = torch.cat((torch.tensor([0, 0, 3, *quaternion]), DEFAULT_ANGLES + 0.1))
    task.sim.qvel[:] = torch.tensor([0, 1.5, 0, 0, 0, 0.4, *[2.0] * 12])
    task.command[:] = torch.tensor([1.0, 0.2, -0.1])
    refresh_sensors(task)
    return task


def test_observation_matches_hand_computed_values():
    task = make_airborne_task()
    task.apply_actions(torch.full((2, 12), 0.5))
    expected = [
        3,
        0,
        0,
        0,
        0,
        0.1,
        -sin(0.3),
        0,
        -cos(0.3),
        2,
        0.4,
        -0.025,
        *[0.1] * 24,
        *[0.5] * 12,
    ]
    assert_close(task.observe(torch.zeros(2))[0], torch.tensor(expected), atol=1e-6, rtol=0)
    assert_close(task.sim.ctrl[0].float(), DEFAULT_ANGLES + 0.25)


def test_reward_matches_hand_computed_value_and_is_clipped_at_zero():
    task = make_airborne_task()
    task.sim.sensordata[:, -12:] = torch.tensor([[10.0], [80.0]])
    terms, fell = task.score()
    tracking = exp(-(0.5**2 + 0.2**2) / 0.25) + 0.5 * exp(-(0.5**2) / 0.25)
    assert sum(terms.values()).tolist() == pytest.approx([0.02 * (tracking - 0.03), 0], abs=1e-7)
    assert not fell.any()


@pytest.mark.parametrize("sim", BACKENDS)
def test_base_or_thigh_contact_terminates_episode(sim):
    task = make_task("Anymal", 3, sim)
    task.reset()
    task.sim.qpos[1, 2:7] = torch.tensor([0.12, 0, 1, 0, 0])
    task.sim.qpos[2, 2] = 0.33
    task.sim.qpos[2, 7:] = torch.tensor([0, 0, -2.5] * 4)  # shanks folded up
    steps = [task.step(torch.zeros(3, 12)) for _ in range(50)]
    dones = torch.stack([step.done for step in steps])
    assert dones[:8].any(0).tolist() == [False, True, True]
    assert not dones[8:].any()
    assert all(step.episode["fell"][step.done].all() and not step.time_out.any() for step in steps)
    assert 0.45 < task.sim.qpos[0, 2] < 0.58


def test_reset_covers_ranges_and_time_limit_truncates():
    task = make_task("Anymal", 500, episodeLength=3)
    task.reset()
    assert_close(task.command.amax(0), torch.tensor([2.0, 1, 1]), atol=0.05, rtol=0)
    assert_close(task.command.amin(0), torch.tensor([-2.0, -1, -1]), atol=0.05, rtol=0)
    factors = task.sim.qpos[:, 7:] / DEFAULT_ANGLES
    assert [factors.min().item(), factors.max().item()] == pytest.approx([0.5, 1.5], abs=0.01)
    first, second = (task.step(torch.zeros(500, 12)) for _ in range(2))
    assert not first.done.any()
    assert second.time_out.all()


@ON_WARP
def test_backends_agree_during_landing():
    cpu, warp = tasks = [make_task("Anymal", 8, sim) for sim in ("mujoco", "warp")]
    for task in tasks:
        task.reset()
    for actions in torch.rand(15, 8, 12, generator=torch.Generator().manual_seed(0)) - 0.5:
        expected = cpu.step(actions)
        actual = warp.step(actions)
    assert (warp.sim.qpos - cpu.sim.qpos).abs().max() < 1e-3
    assert_close(actual.reward, expected.reward, atol=1e-4, rtol=0)
