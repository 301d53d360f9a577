from math import cos, pi, sin

import mujoco
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.errors import UserError
from tests.support.robot_references import SHADOW_POSES
from tests.support.tasks import BACKENDS, ON_WARP, make_task, refresh_sensors

GOALS = {"ShadowHand": (0, -0.39, 0.56), "AllegroHand": (0, -0.2, 0.52)}
EACH_HAND = pytest.mark.parametrize("name", GOALS)


def set_joint_fractions(task, fraction):
    """Set every joint to `fraction` of its range."""
    task.sim.qpos[:, :-7] = torch.from_numpy(
        task.sim.model.jnt_range[:-1] @ (1 - fraction, fraction)
    )


def make_z_rotation(angle):
    return [cos(angle / 2), 0, 0, sin(angle / 2)]


def repeat_action(task, action, steps):
    for _ in range(steps):
        step = task.step(torch.as_tensor(action).expand(task.num_envs, task.num_actions))
    return step


def make_task_without_cube(name, sim="mujoco"):
    task = make_task(name, 1, sim, resetDofPosRandomInterval=0, fallDistance=100)
    task.reset()
    task.sim.qpos[:, -7] = 1
    return task


@EACH_HAND
def test_rewards_and_terminations_match_hand_computed_values(name):
    task = make_task(name, 4)
    task.reset()
    offsets = torch.tensor([[0, 0, 0], [0.03, 0.04, 0], [0, 0, -0.239], [0, 0.241, 0]])
    task.sim.qpos[:, -7:-4] = torch.tensor(GOALS[name]) + offsets
    task.goal_orientation[:] = torch.tensor(make_z_rotation(1))
    # The third is 0.5 from the goal, modulo a full rotation.
    orientations = [make_z_rotation(1 + angle) for angle in (0.09, -0.11, 2 * pi - 0.5, 2)]
    task.sim.qpos[:, -4:] = torch.tensor(orientations)
    task.apply_actions(torch.full((4, task.num_actions), -0.5))
    terms, dropped = task.score()
    effort = -0.0002 * 0.25 * task.num_actions
    expected = torch.tensor([1 / 0.19 + 250, 1 / 0.21 - 0.5, 1 / 0.6 - 2.39, 1 / 2.1 - 2.41])
    assert_close(sum(terms.values()), expected + effort, atol=1e-4, rtol=0)
    assert dropped.tolist() == [False, False, False, True]


def test_success_resamples_goal_and_increments_count():
    task = make_task("ShadowHand", 3, episodeLength=4)
    task.reset()
    task.sim.qpos[:, -5] = 0.7  # in the air, where it does not rotate
    for count in (1, 2):
        task.goal_orientation[:2] = task.sim.qpos[:2, -4:]
        goals = task.goal_orientation.clone()
        step = repeat_action(task, 0.0, 1)
        assert step.episode["successes"].tolist() == [count, count, 0]
        assert (task.goal_orientation != goals).any(1).tolist() == [True, True, False]
        assert task.clock.tolist() == [count] * 3
    task.sim.qpos[0, -5] = 0.2
    last = repeat_action(task, 0.0, 1)
    assert last.done.all()
    assert last.time_out.tolist() == [False, True, True]
    assert last.episode["dropped"].tolist() == [1, 0, 0]
    assert last.episode["successes"].tolist() == [2, 2, 0]
    assert not task.successes.any()


@EACH_HAND
def test_observation_matches_hand_computed_values(name):
    task = make_task(name)
    task.reset()
    joints = task.sim.model.njnt - 1
    half = 0.5**0.5
    set_joint_fractions(task, 0.7)
    # A quarter turn about z, so that a rotation about its own x is one about the world's y.
    task.sim.qpos[:, -7:] = torch.tensor([0.1, -0.3, 0.7, *make_z_rotation(pi / 2)])
    task.sim.qvel[:, -6:] = torch.tensor([1.0, 2, 9, 3, 0, 0])
    task.sim.qvel[:, 0] = 2
    task.goal_orientation[:] = torch.tensor([half, half, 0, 0])
    task.apply_actions(torch.full((2, task.num_actions), 0.25))
    refresh_sensors(task)
    expected = [*[0.4] * joints, 0.4, *[0] * (2 * joints - 1)]
    expected += [0.1, -0.3, 0.7, 0, 0, half, half, 1, 2, 5, 0, 0.6, 0]
    expected += [*GOALS[name], half, 0, 0, half, -0.5, -0.5, 0.5, 0.5]
    if name == "ShadowHand":
        for x, y, z, real, *axis in SHADOW_POSES.values():
            # The wrist, at (0, -0.256), turns about -z.
            expected += [x, y, z, *axis, real, 2 * (y + 0.256), -2 * x, 0, 0, 0, -2]
        expected += [0] * 30
    expected += [0.25] * task.num_actions
    assert_close(task.observe(torch.zeros(2))[0], torch.tensor(expected), atol=3e-4, rtol=0)


@EACH_HAND
def test_reset_covers_sampling_ranges(name):
    task = make_task(name, 500)
    task.reset()
    qpos = task.sim.qpos.numpy()
    ranges = task.sim.model.jnt_range[:-1]
    offsets = qpos[:, -7:-4] - GOALS[name] - (0, 0, 0.04)
    np.testing.assert_allclose(
        [offsets.min(0), offsets.max(0)], [[-0.01] * 3, [0.01] * 3], atol=3e-4
    )
    bounds = np.clip(0.2 * ranges.T, ranges[:, 0], ranges[:, 1])
    np.testing.assert_allclose([qpos[:, :-7].min(0), qpos[:, :-7].max(0)], bounds, atol=0.01)
    for orientations in (qpos[:, -4:], task.goal_orientation.numpy()):
        # Rx · Ry keeps the cube's y axis orthogonal to the world's x, and covers all angles.
        w, x, y, z = orientations.T
        np.testing.assert_allclose(x * y - w * z, 0, atol=1e-6)
        assert np.histogram(np.arctan2(x, w), 4, (-pi / 2, pi / 2))[0].min() > 90


def test_shadow_actions_span_joint_ranges_and_tendons_couple_distal_joints():
    task = make_task_without_cube("ShadowHand")
    model = task.sim.model
    actions = torch.zeros(20)
    actions[[0, 19]] = 1
    actions[11] = -1  # The little finger stays away from the ring finger.
    repeat_action(task, actions, 60)
    assert task.sim.ctrl[0, [0, 1, 19]].tolist() == pytest.approx([0.14, -0.1045, 0], abs=1e-6)
    for finger in ("first", "middle", "ring", "little"):
        middle, distal = (
            task.sim.qpos[0, model.joint(f"{finger}_{link}").id] for link in ("middle", "distal")
        )
        assert middle == pytest.approx(0.7855, abs=0.01)
        assert abs(0.00705 * distal - 0.00805 * middle) < 0.00105


def test_allegro_finger_moves_at_speed_limit():
    task = make_task_without_cube("AllegroHand")
    actions = torch.full((16,), -0.7)
    actions[0::4] = 0
    actions[5] = 1
    repeat_action(task, actions, 2)
    before = task.sim.qpos[0, 5].item()
    repeat_action(task, actions, 3)
    assert (task.sim.qpos[0, 5] - before) / 0.1 == pytest.approx(6.283, rel=0.1)
    repeat_action(task, actions, 15)
    assert task.sim.qpos[0, 5] == pytest.approx(1.728, abs=0.01)


@pytest.mark.parametrize("sim", BACKENDS)
def test_shadow_fingertip_sensor_measures_applied_force(sim):
    task = make_task_without_cube("ShadowHand", sim)
    task.sim.xfrc_applied[0, task.sim.model.body("first_distal").id, 2] = -0.2
    actions = torch.zeros(20)
    actions[3:5] = -0.9
    observation = repeat_action(task, actions, 40).observation[0]
    links = observation[96:161].view(5, 13)
    wrenches = observation[161:191].view(5, 6)
    down = np.empty(3)
    x, y, z, real = links[0, 3:7].tolist()
    mujoco.mju_rotVecQuat(down, np.array([0.0, 0, -1]), np.array([real, -x, -y, -z]))
    force = 10 * (0.2 + 0.01 * 9.81) * down  # with the link's weight
    np.testing.assert_allclose(wrenches[0, :3], force, atol=0.02)
    np.testing.assert_allclose(wrenches[0, 3:], np.cross((0, 0, 0.015), force), atol=0.002)
    # The knuckle's drive holds the push, 85 mm out, and the last joint has no drive.
    assert observation[48 + 3] == pytest.approx(10 * 0.2 * 0.085, rel=0.1)
    assert observation[48 + 5] == 0


@EACH_HAND
def test_cube_rests_on_cupped_hand_without_penetration(name):
    task = make_task(name, 16)
    task.reset()
    cupped = {"ShadowHand": 0.0, "AllegroHand": [0, -0.6, -0.3, -0.3] * 4}[name]
    repeat_action(task, cupped, 120)
    model = task.sim.model
    held = task.clock == 120
    assert held.sum() >= 12
    assert task.sim.qvel[held, -6:-3].norm(dim=1).median() < 0.005
    data = mujoco.MjData(model)
    for qpos in task.sim.qpos[held]:
        data.qpos[:] = qpos
        mujoco.mj_forward(model, data)
        gaps = data.contact.dist[(data.contact.geom == model.geom("cube").id).any(1)]
        assert gaps.min() > -0.002


@EACH_HAND
@ON_WARP
def test_backends_agree_during_cube_landing(name):
    cpu, warp = tasks = [make_task(name, 8, sim) for sim in ("mujoco", "warp")]
    for task in tasks:
        task.reset()
    shape = (round(0.2 / cpu.sim.control_dt), 8, cpu.num_actions)
    for actions in torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 0.8:
        expected = cpu.step(actions)
        actual = warp.step(actions)
    assert (cpu.sim.qvel[:, -4] > -1.5).all()  # It would fall at 1.96 m/s.
    # An impact can amplify rounding errors, so compare the median environment.
    assert (actual.observation - expected.observation).abs().amax(1).median() < 0.01


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rotEps", 0),
        ("fallDistance", -1),
        ("reachGoalBonus", float("nan")),
        ("resetPositionNoise", -0.1),
        ("resetDofPosRandomInterval", 2),
        ("substeps", 2),
    ],
)
def test_invalid_setting_error_names_key(key, value):
    with pytest.raises(UserError, match=rf"task\.env\.{key} is .*; it must be"):
        make_task("AllegroHand", **{key: value})
