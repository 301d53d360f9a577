"""The KUKA arm with its Allegro hand, compared with the published model."""

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tests.support import scripted_grasp
from tests.support.tasks import make_task

RAISED = (0, 0.5, 0, 0, 0, 0, 0)


def raise_arm(task):
    """Reset the task, and move the hand away from the table and the object."""
    task.reset()
    task.sim.qpos[:, :7] = task.arm_targets[:] = torch.tensor(RAISED)


def test_arm_kinematics_match_iiwa_link_lengths():
    """The shoulder is 0.34 m high, and both the upper arm and the forearm are 0.4 m long."""
    model = make_task("AllegroKukaRegrasping").sim.model
    data = mujoco.MjData(model)
    for angles in np.random.default_rng(0).uniform(-2, 2, (8, 7)):
        data.qpos[:7] = angles
        mujoco.mj_kinematics(model, data)
        wrist_center = data.site("wrist").xpos - 0.081 * data.site("wrist").xmat[2::3]
        distance = np.linalg.norm(wrist_center - (0, 0.8, 0.34))
        assert distance == pytest.approx(2 * 0.4 * np.cos(angles[3] / 2), abs=1e-6)


def test_mass_and_joint_limits_match_published_totals_and_standalone_hand():
    model = make_task("AllegroKukaRegrasping").sim.model
    # The published model has 22.11 kg in its seven links, 0.1 in the flange and 1.71 in the hand.
    assert model.body("arm_1").subtreemass[0] == pytest.approx(23.92, abs=0.01)
    assert model.body("arm_7").subtreemass[0] == pytest.approx(3.13 + 0.1 + 1.71, abs=0.01)
    limits = np.array([2.96706, 2.09440] * 3 + [3.05433])
    assert_allclose(model.jnt_range[:7].T, (-limits, limits), atol=1e-5)
    # test_hands.py compares the standalone hand's range with poses of the published model.
    assert_allclose(model.jnt_range[7:23], make_task("AllegroHand").sim.model.jnt_range[:16])


def test_drive_torques_follow_pd_law_and_saturate():
    model = make_task("AllegroKukaRegrasping").sim.model
    data = mujoco.MjData(model)

    def compute_torques(position_error, velocity):
        data.ctrl[:] = data.qpos[:23] + position_error
        data.qvel[:23] = velocity
        mujoco.mj_forward(model, data)
        return data.qfrc_actuator[:23]

    assert_allclose(compute_torques(0.1, 0.2)[:7], 40 * 0.1 - 5 * 0.2)
    # With the published ratio of gains, an error of 0.1 rad sustains 0.8 rad/s in every joint.
    assert_allclose(compute_torques(0.1, 0.8), 0, atol=1e-9)
    assert_allclose(compute_torques(100, 0), [300] * 7 + [0.35] * 16)


def test_initial_pose_matches_published_positions():
    model = make_task("AllegroKukaRegrasping").sim.model
    data = mujoco.MjData(model)
    data.qpos[:7] = (-1.571, 1.571, 0, 1.376, 0, 1.485, 2.358)
    mujoco.mj_forward(model, data)
    assert_allclose(data.site("palm").xpos, (0.014, 0.084, 0.692), atol=1e-3)
    assert_allclose(data.site("middle_tip").xpos, (0.011, -0.104, 0.683), atol=1e-3)
    finger_direction, _, palm_normal = data.geom("palm").xmat.reshape(3, 3).T
    assert finger_direction[1] < -0.97
    assert palm_normal[2] < -0.97
    assert data.site("thumb_tip").xpos[0] > 0.1
    assert data.ncon == 0


@pytest.mark.parametrize(
    "pose", [scripted_grasp.OPEN, [0.1, 0.9, 0.7, 0.5] * 3 + [0.5, 0.8, 0.2, 1]]
)
def test_fingers_settle_at_targets(pose):
    task = make_task(
        "AllegroKukaRegrasping", num_envs=8, randomizeObjectDimensions=False, forceScale=0
    )
    raise_arm(task)
    speeds = []
    for _ in range(150):
        task.step(scripted_grasp.compute_actions(task, RAISED, pose))
        speeds.append(task.sim.qvel[:, 7:23].abs().max())
    assert max(speeds[-30:]) < 0.01
    assert (task.sim.qpos[:, 7:23] - torch.tensor(pose)).abs().max() < 0.005


def test_fingers_respect_speed_limit():
    task = make_task(
        "AllegroKukaRegrasping", num_envs=4, randomizeObjectDimensions=False, forceScale=0
    )
    raise_arm(task)
    max_speed = 0
    for step in range(160):
        fingers = [0, *[1.7 if step // 40 % 2 else -0.27] * 3] * 3 + [0.3, 0, 0, 0]
        task.step(scripted_grasp.compute_actions(task, RAISED, fingers))
        max_speed = max(max_speed, task.sim.qvel[:, 7:23].abs().max())
    assert 4 < max_speed < 6.283 * 1.05
