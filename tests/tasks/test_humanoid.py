from math import atan2, cos, hypot, pi, sin

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from ensemble_rl.errors import UserError
from tests.support.robot_references import HUMANOID_ANGLES, HUMANOID_EXTREMITIES, HUMANOID_MASS
from tests.support.tasks import BACKENDS, ON_WARP, make_task, refresh_sensors

NAMES = ["Humanoid", "DMCHumanoidRun"]

# fmt: off
# The original models' qpos 0.5 s after a drop from 1.3 m, with actions from -0.3 to 0.3:
COLLAPSED = {
    "Humanoid": [
        0.0887, -0.1812, 0.898, 0.4951, 0.6828, 0.4235, 0.3307, -0.7825, -1.3147, -0.6191, -0.3252,
        -0.4632, -0.8756, -1.4241, -0.6366, -0.3185, 0.2686, 0.2285, -0.6296, 0.0434, 0.2754,
        0.8818, 0.5339, 0.6296, 0.8806, 1.0785, 1.0687, 0.8809,
    ],
    "DMCHumanoidRun": [
        0.0903, -0.1667, 1.0601, 0.7232, 0.3269, 0.5841, 0.1701, -0.4371, -1.3192, -0.1392, -0.3478,
        -0.4276, -0.7241, -2.7178, -0.3123, -0.5025, 0.0941, 0.1956, -0.2459, 0.0432, 0.2477,
        0.8953, 1.0524, 1.062, 0.8805, 1.4898, 1.4904, 0.8809,
    ],
}
LEG = [(-45, 15), (-60, 35), (-120, 45), (-160, 2), (-50, 50), (-50, 50)]
ARM = [(-90, 70), (-90, 70), (-90, 50)]
RANGES = np.radians([(-45, 45), (-75, 30), (-35, 35), *LEG, *LEG, *ARM, *ARM])
GEARS = np.array([67.5] * 3 + [45, 45, 135, 90, 22.5, 22.5] * 2 + [67.5, 67.5, 45] * 2)
STIFFNESS = np.array([20, 20, 10] + [10, 10, 20, 5, 2, 2] * 2 + [10, 10, 2] * 2)
DAMPING = np.array([5] * 3 + [5, 5, 5, 0.1, 1, 1] * 2 + [5, 5, 1] * 2)
# fmt: on


def set_state(
    task,
    position,
    yaw=0,
    roll=0,
    angles=0,
    velocity=(0, 0, 0),
    angular_velocity=(0, 0, 0),
    speeds=0,
):
    task.reset()
    quaternion = np.empty(4)
    mujoco.mju_euler2Quat(quaternion, np.array([roll, 0, yaw], float), "XYZ")
    task.sim.qpos[:] = torch.tensor([*position, *quaternion, *np.broadcast_to(angles, 21)])
    task.sim.qvel[:] = torch.tensor([*velocity, *angular_velocity, *np.broadcast_to(speeds, 21)])
    refresh_sensors(task)
    return task


def scale_to_ranges(fraction):
    return RANGES.mean(1) + fraction * np.diff(RANGES)[:, 0] / 2


@pytest.mark.parametrize("sim", BACKENDS)
@pytest.mark.parametrize(("name", "steps"), [("Humanoid", 30), ("DMCHumanoidRun", 20)])
def test_fall_trajectory_matches_original_model(name, steps, sim):
    task = set_state(make_task(name, 1, sim), (0, 0, 1.3))
    for _ in range(steps):
        task.step(torch.linspace(-0.3, 0.3, 21)[None])
    assert_allclose(task.sim.qpos[0], COLLAPSED[name], atol=2e-3)


@ON_WARP
@pytest.mark.parametrize("name", NAMES)
def test_backends_agree_during_landing(name):
    cpu, warp = (set_state(make_task(name, 2, sim), (0, 0, 1.29)) for sim in ("mujoco", "warp"))
    for actions in torch.rand(6, 2, 21, generator=torch.Generator().manual_seed(0)) - 0.5:
        expected = cpu.step(actions)
        actual = warp.step(actions)
        assert_close(actual.observation, expected.observation, atol=5e-3, rtol=0)
        assert_close(actual.reward, expected.reward, atol=1e-3, rtol=0)


def test_humanoid_observation_matches_hand_computed_values():
    yaw = pi / 2
    roll = 0.3
    angles = scale_to_ranges(0.5)
    task = make_task("Humanoid")
    set_state(task, (600, -300, 3), yaw, roll, angles, (0, 1.5, 0), (0, 0, 0.4), speeds=2)
    task.apply_actions(torch.full((2, 21), 0.25))
    torso = [3, 1.5, 0, 0, 0, 0, 0.1, yaw, roll, atan2(-3, 400) - yaw, cos(roll), 3 / 5]
    passive = -0.01 * (STIFFNESS * angles + DAMPING * 2)
    expected = [*torso, *[0.5] * 21, *[0.2] * 21, *passive, *[0] * 12, *[0.25] * 21]
    assert_allclose(task.observe(torch.zeros(2))[0], expected, atol=1e-5)


def test_humanoid_observes_motor_and_passive_torques():
    task = set_state(make_task("Humanoid", powerScale=0.5), (0, 0, 3))
    observation = task.step(torch.full((2, 21), -0.2)).observation[0].numpy()
    passive = -STIFFNESS * task.sim.qpos[0, 7:].numpy() - DAMPING * task.sim.qvel[0, 6:].numpy()
    assert_allclose(100 * observation[54:75], -0.1 * GEARS + passive, atol=1e-4)


def test_humanoid_foot_sensor_measures_weight_on_stance_foot():
    angles = np.zeros(21)
    angles[[11, 12]] = -1, -1.5  # the left leg raised
    task = set_state(make_task("Humanoid"), (0, 0, 1.285), angles=angles)
    for _ in range(3):
        loads = 100 * task.step(torch.zeros(2, 21)).observation[0, 75:87]
    assert -1.2 * 9.81 * HUMANOID_MASS < loads[2] < -0.5 * 9.81 * HUMANOID_MASS
    assert loads[6:9].norm() < 30


def test_humanoid_rewards_match_hand_computed_values():
    fractions = np.zeros(21)
    fractions[[5, 6]] = 1, -0.99  # the right hip at its limit, and the knee halfway into its margin
    task = make_task("Humanoid", 3)
    set_state(task, (10, 5, 1.2), yaw=1, angles=scale_to_ranges(fractions), speeds=-3)
    task.apply_actions(torch.full((3, 21), 0.5))
    task.sim.qpos[:, 0] += 0.05
    # facing the target, but tilted
    task.sim.qpos[1, 3:7] = torch.tensor([cos(0.2), sin(0.2), 0, 0])
    task.sim.qpos[2, 2] = 0.79
    refresh_sensors(task)
    terms, fell = task.score()
    rotated = {
        "progress": (hypot(990, 5) - hypot(989.95, 5)) / 0.0166,
        "alive": 2,
        "up": 0.1,
        "heading": 0.5 * cos(1 + atan2(5, 989.95)) / 0.8,
        "actions": -0.01 * 21 * 0.25,
        "energy": -0.05 * 0.5 * 0.3 * GEARS.sum() / 135,
        "limits": -0.25 * (1 + 0.5 * 90 / 135),
        "death": 0,
    }
    leaning = {**rotated, "up": 0, "heading": 0.5}
    fallen = {**dict.fromkeys(rotated, 0), "death": -1}
    for env, expected in enumerate((rotated, leaning, fallen)):
        actual = {name: term[env].item() for name, term in terms.items()}
        assert actual == pytest.approx(expected, abs=1e-4)
    assert fell.tolist() == [False, False, True]


def test_humanoid_fall_terminates_and_resets():
    task = make_task("Humanoid", 1)
    task.reset()
    steps = (task.step(torch.zeros(1, 21)) for _ in range(200))
    last = next(step for step in steps if step.done)
    assert (last.reward, last.episode["fell"], last.time_out) == (-1, 1, False)
    assert last.final_observation[0, 0] < 0.8
    assert last.observation[0, 0] == pytest.approx(1.34)
    assert not last.observation[0, 75:].any()
    assert task.step(torch.zeros(1, 21)).episode["reward_progress"].abs() < 0.1


def test_humanoid_reset_covers_ranges_and_time_limit_truncates():
    task = make_task("Humanoid", 500, episodeLength=3)
    task.reset()
    angles = task.sim.qpos[:, 7:]
    speeds = task.sim.qvel[:, 6:]
    assert_allclose(angles.amin(0), -0.2, atol=0.01)
    assert_allclose(angles.amax(0), np.minimum(RANGES[:, 1], 0.2), atol=0.01)
    assert_allclose((speeds.min(), speeds.max()), (-0.1, 0.1), atol=0.001)
    first, second = (task.step(torch.zeros(500, 21)) for _ in range(2))
    assert not first.done.any()
    assert second.time_out.all()


def test_dmc_observation_matches_hand_computed_values():
    task = set_state(
        make_task("DMCHumanoidRun"), (4, 5, 2), 1, 0.3, HUMANOID_ANGLES, velocity=(1, 2, 3)
    )
    extremities = np.subtract(HUMANOID_EXTREMITIES["DMCHumanoidRun"], (0, 0, 1.5)).flatten()
    head = 2 + 0.19 * cos(0.3)
    vertical = (0, sin(0.3), cos(0.3))
    expected = [*HUMANOID_ANGLES, head, *extremities, *vertical, 1, 2, 3, 1, 2, 3, *[0] * 24]
    assert_allclose(task.observe(torch.zeros(2))[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("head", "roll", "velocity", "action", "expected"),
    [
        (1.5, 0.4, (0, -12, 0), 0, 1),
        (1.5, 0, (0, 0, 5), 0, 1 / 6),
        (1.5, 0, (3, 4, 0), 1, 0.8 * 3.5 / 6),
        (1.05, 0, (10, 0, 0), 0.5, 0.1 * 0.95),
        (0.7, pi / 2, (10, 0, 0), 0, 1e-4 / 1.9),
        (1.5, pi, (10, 0, 0), 0, 0),
    ],
)
def test_dmc_reward_matches_hand_computed_values(head, roll, velocity, action, expected):
    task = make_task("DMCHumanoidRun", startPoses=1)
    set_state(task, (0, 0, head - 0.19 * cos(roll)), roll=roll, velocity=velocity)
    task.apply_actions(torch.full((2, 21), action))
    terms, ended = task.score()
    assert terms["run"].tolist() == pytest.approx([expected] * 2, rel=1e-4)
    assert not ended.any()


def test_dmc_reset_matches_original_rejection_sampling():
    task = make_task("DMCHumanoidRun", 4000)
    task.reset()
    model = task.sim.model
    initial_qpos = task.sim.qpos.numpy()
    data = mujoco.MjData(model)
    for start in initial_qpos:
        data.qpos[:] = start
        mujoco.mj_fwdPosition(model, data)
        assert data.ncon == 0
    assert (initial_qpos[:, :3] == (0, 0, 1.5)).all()
    assert not task.sim.qvel.any()
    assert len(np.unique(initial_qpos[:, 7])) > 3000
    # Of 20,000 initial states of the original: the quaternion, then the joints.
    means = [0.44] * 4 + [0, -0.35, 0]
    means += [-0.18, -0.23, -0.77, -1.32, -0.01, 0, -0.18, -0.23, -0.86, -1.32, -0.01, 0]
    means += [-0.28, -0.24, -0.36, 0.27, 0.24, -0.36]
    assert_allclose(initial_qpos[:, 3:].mean(0), means, atol=0.045)
    assert_allclose(initial_qpos[:, 7:].min(0), model.jnt_range[1:, 0], atol=0.02)
    assert_allclose(initial_qpos[:, 7:].max(0), model.jnt_range[1:, 1], atol=0.02)


def test_dmc_episode_lasts_1000_steps_despite_fall():
    task = make_task("DMCHumanoidRun", 1)
    task.reset()
    steps = [task.step(torch.zeros(1, 21)) for _ in range(1001)]
    assert [index for index, step in enumerate(steps) if step.done] == [999]
    assert steps[999].time_out
    heights = [step.final_observation[0, 21].item() for step in steps]
    assert steps[999].episode["head_height"] == pytest.approx(np.mean(heights[:1000]), rel=1e-3)
    assert steps[1000].episode["head_height"] == pytest.approx(heights[1000])


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("Humanoid", "terminationHeight", 1.4),
        ("Humanoid", "powerScale", -1),
        ("Humanoid", "energyCost", float("nan")),
        ("DMCHumanoidRun", "runSpeed", 0),
        ("DMCHumanoidRun", "startPoses", 0),
    ],
)
def test_invalid_setting_error_names_key(name, key, value):
    with pytest.raises(UserError, match=f"task.env.{key} is .*; it must be"):
        make_task(name, **{key: value})
