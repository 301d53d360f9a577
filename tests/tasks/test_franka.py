"""The Franka tasks: their controller, rewards, terminations, resets and solvability."""

import copy
from math import cos, pi, sin, sqrt, tanh

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import tensor
from torch.testing import assert_close

from ensemble_rl.errors import UserError
from isaacgymenvs_tasks.tasks.franka import base
from tests.support.scripted_franka import PushController, StackController, run_first_episodes
from tests.support.tasks import BACKENDS, ON_WARP, make_task, refresh_sensors

STACK = "FrankaCubeStack"
PUSH = "FrankaCubePush"
DEFAULT_ANGLES = np.array([0, 0.1963, 0, -2.618, 0, 2.9416, 0.7854])
EFFORTS = np.array([87] * 4 + [12] * 3)
SPEED_LIMITS = np.array([2.175] * 4 + [2.61] * 3)


def compute_grip_frame(angles):
    """Return the grip's pose [4, 4] from Franka's Denavit-Hartenberg table (Craig's convention)."""
    table = zip(
        (0, 0, 0, 0.0825, -0.0825, 0, 0.088, 0),
        (0.333, 0, 0.316, 0, 0.384, 0, 0, 0.107 + 0.1025),
        (0, -pi / 2, pi / 2, pi / 2, -pi / 2, pi / 2, pi / 2, 0),
        (*angles, -pi / 4),
    )
    frame = np.eye(4)
    frame[:3, 3] = (-0.45, 0, 1.125)
    for a, d, twist, angle in table:
        c = cos(angle)
        s = sin(angle)
        ct = cos(twist)
        st = sin(twist)
        frame = frame @ np.array(
            [
                [c, -s, 0, a],
                [s * ct, c * ct, -st, -d * st],
                [s * st, c * st, ct, d * ct],
                [0, 0, 0, 1],
            ]
        )
    return frame


@pytest.mark.parametrize("name", [STACK, PUSH])
def test_observation_matches_denavit_hartenberg_kinematics(name):
    task = make_task(name, 8, frankaDofNoise=3)
    task.reset()
    task.sim.qpos[:, 7:16] = tensor([0.01, 0.03, 0.1, 7, 1.2, 0.1, 0.7, 0.5, -0.5])
    task.place_target(torch.ones(8, dtype=torch.bool), tensor([-0.2, 3.0]).expand(8, 2))
    refresh_sensors(task)
    for row, angles in zip(task.observe(torch.zeros(8)).numpy(), task.sim.qpos[:, :7].numpy()):
        frame = compute_grip_frame(angles)
        rotation = np.empty(9)
        assert_allclose(row[:10], [0.7, 0.5, -0.5, 0.1, 0.1, 5, 1.2, -0.3, -4, -0.15], atol=1e-6)
        assert_allclose(row[10:13], frame[:3, 3], atol=1e-6)
        mujoco.mju_quat2Mat(rotation, row[[16, 13, 14, 15]].astype(float))
        assert_allclose(rotation.reshape(3, 3), frame[:3, :3], atol=1e-6)
        assert_allclose(row[17:], [0.01, 0.03], atol=1e-6)


def compute_reference_torques(sim, env, action):
    """Return the torques of the textbook formula in float64, and the resulting joint speeds."""
    model = copy.copy(sim.model)
    for name, rows in sim.scene.variants.items():
        getattr(model, name)[:] = rows[env]
    data = mujoco.MjData(model)
    data.qpos[:] = sim.qpos[env].numpy()
    data.qvel[:] = sim.qvel[env].numpy()
    mujoco.mj_forward(model, data)
    mass = np.zeros((model.nv, model.nv))
    (hand, grip) = np.zeros((2, 6, model.nv))
    mujoco.mj_fullM(model, data, mass)
    for rows, site in ((hand, "hand"), (grip, "grip")):
        mujoco.mj_jacSite(model, data, rows[:3], rows[3:], model.site(site).id)
    mass = mass[:7, :7]
    jacobian = hand[:, :7]
    speeds = data.qvel[:7]
    inverse = np.linalg.inv(mass)
    force = jacobian.T @ np.linalg.inv(jacobian @ inverse @ jacobian.T)
    error = action[:6] * [0.1, 0.1, 0.1, 0.5, 0.5, 0.5]
    posture = 10 * np.angle(np.exp(1j * (DEFAULT_ANGLES - data.qpos[:7]))) - 2 * sqrt(10) * speeds
    torques = force @ (150 * error - 2 * sqrt(150) * grip @ data.qvel)
    torques += (np.eye(7) - force @ jacobian @ inverse) @ mass @ posture
    torques = torques.clip(-EFFORTS, EFFORTS)
    return torques, speeds + inverse @ torques / 60


@pytest.mark.parametrize("sim", BACKENDS)
def test_torques_match_reference_with_randomized_masses(sim):
    task = make_task(STACK, 32, sim, **{"randomization.mass": [0.5, 1.5]})
    task.reset()
    task.sim.qpos[::4, 6] = -2.7  # More than half a turn from its start.
    refresh_sensors(task)
    generator = torch.Generator().manual_seed(0)
    first, actions = torch.rand(2, 32, 7, generator=generator) - 0.5
    task.step(first / 2)  # The step must update the mass matrix and the Jacobian.
    task.apply_actions(actions)
    cases = [compute_reference_torques(task.sim, env, actions[env].numpy()) for env in range(32)]
    torques, final_speeds = map(np.stack, zip(*cases))
    unbraked = (abs(final_speeds) < SPEED_LIMITS).all(1)
    assert unbraked.sum() > 20
    assert (abs(torques[unbraked]) == EFFORTS).any()
    assert_allclose(task.sim.ctrl[unbraked, :7], torques[unbraked], atol=0.1)


@pytest.mark.parametrize("sim", BACKENDS)
def test_torques_stay_within_limits_at_singular_poses(sim):
    task = make_task(PUSH, 64, sim, frankaDofNoise=3)
    task.reset()
    task.sim.qpos[:, 1:5] = 0  # Joints 1, 3 and 5 turn about one axis.
    task.sim.qpos[0, :7] = 0  # A whole row of the Jacobian vanishes.
    refresh_sensors(task)
    assert (
        torch.linalg.svdvals(task.arm.compute_jacobian(task.read_sensors().hand_position))[:, -1]
        < 1e-5
    ).all()
    task.apply_actions(torch.ones(64, 7))
    assert (abs(task.sim.ctrl[:, :7].numpy()) <= EFFORTS).all()


def test_arm_holds_pose_and_tracks_actions_up_to_speed_limit():
    task = make_task(PUSH, 3, frankaDofNoise=0)
    task.reset()
    task.sim.qpos[:, 9:11] = 0.5  # Move the cube away from the hand.
    actions = torch.zeros(3, 7)
    actions[1, 2] = 0.5
    actions[2, 5] = 1
    heights = [task.step(actions).observation[1, 12].item() for _ in range(20)]
    assert_allclose(task.sim.qpos[0, :7], DEFAULT_ANGLES, atol=1e-5)
    assert 60 * (heights[-1] - heights[-2]) == pytest.approx(150 * 0.05 / (2 * sqrt(150)), rel=0.1)
    # Without the limit, the hand would turn at 3.06 rad/s.
    assert max(abs(task.sim.qvel[2, :7].numpy()) / SPEED_LIMITS) == pytest.approx(1, abs=0.02)


def test_fingers_move_at_speed_limit_and_open_at_zero_action():
    task = make_task(STACK, 1, frankaDofNoise=0)
    task.reset()
    for action, end in ((-0.01, 0), (0, 0.04)):
        steps = [task.step(tensor([[0.0] * 6 + [action]])) for _ in range(25)]
        fingers = torch.cat([step.observation[:, 17:] for step in steps])
        assert_allclose(fingers[-1], end, atol=2e-4)
        assert 60 * fingers.diff(dim=0).abs().max() == pytest.approx(0.2, rel=0.15)


def step_with_cube(name, cube, clock=0):
    """Step once without physics, with the arm at its default pose and the target at (0.2, 0.2)."""
    task = make_task(name, 1, frankaDofNoise=0)
    task.sim.step = lambda: refresh_sensors(task)
    task.reset()
    task.place_target(tensor([True]), tensor([[0.2, 0.2]]))
    task.sim.qpos[0, 9:12] = tensor(cube)
    if name == STACK:
        task.sim.qpos[0, 18] = 1.06
    task.clock[:] = clock
    step = task.step(torch.zeros(1, 7))
    metrics = {key: value.item() for key, value in step.episode.items() if value}
    return step, {key.replace("reward_", ""): value for key, value in metrics.items()}


def compute_closeness(distance):
    return 1 - tanh(10 * distance)


def test_stack_rewards_reaching_and_lifting():
    frame = compute_grip_frame(DEFAULT_ANGLES)
    points = [frame[:3] @ (0, side, 0, 1) for side in (0, 0.0365, -0.0365)]
    for height, lift in ((1.114, {}), (1.116, {"lift": 1.5})):
        cube = np.array((0.02, 0.01, height))
        expected = {
            "reach": 0.1 * compute_closeness(np.linalg.norm(points - cube, axis=1).mean()),
            **lift,
        }
        if lift:
            expected["align"] = 2 * compute_closeness(np.linalg.norm(cube - (0.2, 0.2, 1.12)))
        step, terms = step_with_cube(STACK, cube)
        assert terms == pytest.approx(expected, abs=1e-5)
        assert not step.done


@pytest.mark.parametrize(
    ("cube", "goal_distance"),
    [
        ((0.2, 0.2, 1.12), None),
        ((0.213, 0.187, 1.139), None),
        ((0.2, 0.2, 1.101), None),
        ((0.215, 0.215, 1.12), 0.015 * sqrt(2)),
        ((0.2, 0.2, 1.141), 0.021),
    ],
)
def test_stack_success_replaces_other_terms_and_terminates(cube, goal_distance):
    step, terms = step_with_cube(STACK, cube)
    expected = {"stack": 16, "successes": 1}
    if goal_distance:
        expected = {
            "reach": 0.1 * compute_closeness(goal_distance),
            "lift": 1.5,
            "align": 2 * compute_closeness(goal_distance),
        }
    assert terms == pytest.approx(expected, abs=1e-5)
    assert (step.done, step.time_out) == (not goal_distance, False)


@pytest.mark.parametrize(("gap", "stacked"), [(0.039, False), (0.041, True)])
def test_stack_success_requires_release(gap, stacked):
    task = make_task(STACK, 1)
    task.reset()
    task.sim.qpos[0, :7] = tensor([0, 0.45, 0, -2.55, 0, 3.0, 0.7854])
    x, y, z = compute_grip_frame(task.sim.qpos[0, :7].tolist())[:3, 3]
    position = (x + sqrt(gap**2 - (z - 1.12) ** 2), y)
    task.sim.qpos[0, 9:12] = tensor([*position, 1.12])
    task.sim.qpos[0, 16:19] = tensor([*position, 1.06])
    refresh_sensors(task)
    assert task.score()[1] == stacked


def test_stack_time_limit_truncates():
    assert not step_with_cube(STACK, (0, 0, 1.05), clock=297)[0].done
    step, terms = step_with_cube(STACK, (0, 0.1, 1.05), clock=298)
    assert (step.done, step.time_out, list(terms)) == (True, True, ["reach"])
    assert_allclose(step.final_observation[0, 4:7], (0, 0.1, 1.05), atol=1e-6)


@pytest.mark.parametrize(
    ("cube", "clock", "expected", "done"),
    [
        ((0.1, 0.2, 1.05), 0, {"closeness": 2 * compute_closeness(0.1)}, False),
        ((0.2, 0.2051, 1.114), 297, {"closeness": 2 * compute_closeness(0.0051)}, False),
        ((0.2, 0.2049, 1.05), 99, {"goal": 800, "successes": 1}, True),
        ((0.2, 0.2, 1.2), 298, {"goal": 4, "successes": 1}, True),
        ((0.1, 0.2, 1.116), 0, {"failure": 5 * (compute_closeness(0.1) - 1)}, True),
        ((0.1, 0.2, 1.05), 298, {"failure": 5 * (compute_closeness(0.1) - 1)}, True),
    ],
)
def test_push_rewards_and_terminations_match_hand_computed_values(cube, clock, expected, done):
    step, terms = step_with_cube(PUSH, cube, clock)
    assert terms == pytest.approx(expected, abs=1e-5)
    assert (step.done, step.time_out) == (done, None)


@pytest.mark.parametrize(("name", "clearance"), [(STACK, 0.1697), (PUSH, 0.1414)])
def test_reset_matches_rejection_sampling(name, clearance):
    task = make_task(name, 3000)
    task.sim.qvel[:] = 1
    observation = task.reset().numpy()
    cube = observation[:, 4:7]
    offset = observation[:, 7:10]
    yaw = 2 * np.arctan2(observation[:, 2], observation[:, 3])
    for values, center, half_width in (
        (cube, (0, 0, 1.05), (0.25, 0.25, 0)),
        (cube + offset, (0, 0, 1.05), (0.25, 0.25, 0)),
        (yaw, 0, 0.785),
        (task.sim.qpos[:, :7].numpy(), DEFAULT_ANGLES, 0.25),
        (observation[:, 17:], 0.035, 0),
    ):
        assert_allclose(values.min(0), np.subtract(center, half_width), atol=0.003)
        assert_allclose(values.max(0), np.add(center, half_width), atol=0.003)
    assert not task.sim.qvel.any()

    # The distances are those of resampling only the cube until it is far enough from the target.
    generator = np.random.default_rng(0)
    expected = []
    for target in (cube + offset)[:, :2]:
        while (distance := np.linalg.norm(generator.uniform(-0.25, 0.25, 2) - target)) < clearance:
            pass
        expected.append(distance)
    distances = np.linalg.norm(offset, axis=1)
    quantiles = [0, 0.1, 0.5, 0.9]
    assert distances.min() >= clearance
    assert_allclose(np.quantile(distances, quantiles), np.quantile(expected, quantiles), atol=0.012)


def test_reset_separates_cubes_when_all_samples_are_rejected(monkeypatch):
    monkeypatch.setattr(base, "_NUM_POSITION_SAMPLES", 1)
    observation = make_task(STACK, 500, startPositionNoise=0.125).reset()
    assert observation[:, 7:9].norm(dim=1).min() >= 0.1697
    assert observation[:, 4:6].abs().max() == 0.125
    with pytest.raises(UserError, match="startPositionNoise"):
        make_task(STACK, startPositionNoise=0.1)


@ON_WARP
@pytest.mark.parametrize("name", [STACK, PUSH])
def test_backends_agree_over_short_horizon(name):
    cpu, warp = (make_task(name, 8, sim) for sim in ("mujoco", "warp"))
    assert_close(warp.reset(), cpu.reset(), atol=1e-5, rtol=0)
    generator = torch.Generator().manual_seed(0)
    for actions in torch.rand(20, 8, 7, generator=generator) - 0.5:
        expected = cpu.step(actions)
        actual = warp.step(actions)
        assert_close(actual.observation, expected.observation, atol=1e-3, rtol=0)
        assert_close(actual.reward, expected.reward, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "controller", "min_success_rate"),
    [(STACK, StackController, 0.9), (PUSH, PushController, 0.7)],
)
def test_scripted_controller_succeeds_from_random_initial_states(
    name, controller, min_success_rate
):
    metrics = run_first_episodes(make_task(name, 64), controller(64))
    assert metrics["successes"].mean() >= min_success_rate


@ON_WARP
def test_scripted_controller_stacks_on_warp():
    metrics = run_first_episodes(make_task(STACK, 2, "warp"), StackController(2))
    assert metrics["successes"].tolist() == [1, 1]
