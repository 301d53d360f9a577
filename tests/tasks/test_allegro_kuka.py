"""The rewards, terminations, observations and resets of the one-arm AllegroKuka tasks."""

from math import log

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import tensor

from tests.support.frozen_kuka import make_frozen_kuka, step_with_object
from tests.support.scripted_grasp import ARM_START
from tests.support.tasks import make_task

NAMES = ["AllegroKukaRegrasping", "AllegroKukaReorientation", "AllegroKukaThrow"]


def make_frozen_task(name, **settings):
    return make_frozen_kuka(
        name, [*ARM_START, *[0] * 12, 0.3, 0, 0, 0], (0.3, 0.2, 1.0), **settings
    )


def test_rewards_match_hand_computed_terms():
    task = make_frozen_task("AllegroKukaRegrasping")
    step_with_object(task, (0, -0.5, 0.6))
    task.min_distances[:] = torch.inf
    task.observe(torch.zeros(1))
    tips = task.read_sensors().fingertip_positions[0, 0].numpy()
    zero = dict.fromkeys(step_with_object(task, (0, -0.5, 0.6))[1], 0)

    task.sim.qvel[0, :23] = -2
    step, terms = step_with_object(task, (0, -0.4, 0.68))
    far, close = (np.linalg.norm(tips - at, axis=1) for at in ((0, -0.5, 0.6), (0, -0.4, 0.68)))
    expected = {
        "approach": 50 * (far - close).sum(),
        "lift": 2,
        "arm_speed": -0.042,
        "finger_speed": -0.0096,
    }
    assert terms == pytest.approx({**zero, **expected}, abs=1e-4)
    assert step.reward.item() == pytest.approx(sum(expected.values()), abs=1e-4)

    task.sim.qvel[:] = 0
    step_with_object(task, (0, -0.5, 0.6))
    # This distance was already reached.
    assert step_with_object(task, (0, -0.4, 0.68))[1]["approach"] == 0

    gain = np.linalg.norm((0.3, 0.6, 0.32)) - 0.26
    lifting = {"lift_bonus": 300, "goal_progress": 200 * gain}
    assert step_with_object(task, (0.3, 0.2, 0.74))[1] == pytest.approx(
        {**zero, **lifting}, abs=1e-3
    )
    assert step_with_object(task, (0, -0.1, 0.68))[1] == pytest.approx(zero, abs=1e-3)
    near = {"goal_progress": 200 * 0.15, "goal_bonus": 1000 / 30}
    assert step_with_object(task, (0.3, 0.2, 0.89))[1] == pytest.approx({**zero, **near}, abs=1e-3)
    # 0.115 is past 1.5 x 0.075.
    assert step_with_object(task, (0.3, 0.2, 0.885))[1]["goal_bonus"] == 0


@pytest.mark.parametrize(
    ("name", "required_steps"), [("AllegroKukaRegrasping", 30), ("AllegroKukaThrow", 5)]
)
def test_success_requires_near_goal_steps_and_respawns_object(name, required_steps):
    task = make_frozen_task(name)
    for _ in range(required_steps - 1):
        step_with_object(task, (0.3, 0.2, 1.0))
        step_with_object(task, (0, 0, 0.9))
    assert (task.successes, task.clock) == (0, 2 * required_steps - 2)
    arm = task.sim.qpos[0, :23].clone()
    step, _ = step_with_object(task, (0.3, 0.2, 1.0))
    assert (task.successes, task.clock, task.near_goal_steps, task.lifted, step.done) == (
        1,
        0,
        0,
        0,
        0,
    )
    assert abs(task.sim.qpos[0, 25] - 0.63) <= 0.02
    assert torch.equal(task.sim.qpos[0, :23], arm)
    assert torch.equal(task.min_distances, task.read_sensors().distances)
    assert not torch.equal(task.goal_keypoints[0, 0], tensor([0.3, 0.2, 1.0]))


def test_reorientation_success_requires_pose_and_keeps_object():
    task = make_frozen_task(
        "AllegroKukaReorientation", randomizeObjectDimensions=False, successTolerance=0.05
    )
    # A half turn about z moves each keypoint by 2 * sqrt(2) * 1.5 * 0.025 = 0.106.
    assert step_with_object(task, (0.3, 0.2, 1.0), (0, 0, 0, 1))[1]["goal_bonus"] == 0
    assert task.read_sensors().distances[0, 0].item() == pytest.approx(0.10607, abs=1e-4)
    assert step_with_object(task, (0.3, 0.2, 1.0))[1]["goal_bonus"] == pytest.approx(1000)
    assert (task.successes, task.lifted) == (1, True)
    assert_allclose(task.sim.qpos[0, 23:26], (0.3, 0.2, 1.0), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "position", "terminates"),
    [
        ("AllegroKukaRegrasping", (0, -0.5, 0.11), False),
        ("AllegroKukaRegrasping", (0, -0.5, 0.09), True),
        ("AllegroKukaRegrasping", (0, -1.6, 0.7), False),
        ("AllegroKukaReorientation", (0, -1.6, 0.7), True),
    ],
)
def test_dropped_or_unreachable_object_terminates_episode(name, position, terminates):
    assert step_with_object(make_frozen_task(name), position)[0].done == terminates


@pytest.mark.parametrize(("name", "limit"), list(zip(NAMES, (400, 600, 300))))
def test_time_limit_is_terminal(name, limit):
    task = make_frozen_task(name)
    task.clock[:] = limit - 3
    steps = [step_with_object(task, (0, 0, 0.56))[0] for _ in range(2)]
    assert [(step.done, step.time_out) for step in steps] == [(False, None), (True, None)]
    assert steps[1].observation[0, -4:].tolist() == [0, 0, 0, 0]


def test_non_terminal_time_limit_reports_timeouts():
    task = make_task("AllegroKukaRegrasping", 3)
    task.time_limit_is_terminal = False
    task.reset()
    task.clock[:2] = 398
    task.sim.qpos[1, 23:26] = tensor([1, 0, 0.09])  # It terminates in the same step.
    step = task.step(torch.zeros(3, 23))
    assert (step.done.tolist(), step.time_out.tolist()) == ([1, 1, 0], [1, 0, 0])
    clocks = step.final_observation[:, -3], step.observation[:, -3]
    assert_allclose(torch.stack(clocks), np.log([[40.9, 40.9, 1.1], [1, 1, 1.1]]), rtol=1e-6)


def test_fifty_successes_terminate_episode():
    task = make_frozen_task("AllegroKukaReorientation")
    task.successes[:] = 49
    step, _ = step_with_object(task, (0.3, 0.2, 1.0))
    assert (step.done, step.episode["successes"], task.successes) == (True, 50, 0)


def test_airborne_object_counts_as_lifted_but_not_held():
    task = make_frozen_task("AllegroKukaRegrasping")
    for _ in range(40):
        step, _ = step_with_object(task, (0, -0.6, 0.8))
    assert (step.episode["lifted"], step.episode["held"]) == (1, 0)
    assert [step_with_object(task, (0, 0, 0.75))[0].episode["held"] for _ in range(30)][-2:] == [
        0,
        1,
    ]


def test_observation_matches_mjdata():
    task = make_task("AllegroKukaReorientation", 1)
    task.reset()
    for _ in range(6):
        minima = task.min_distances[0].clone()
        step = task.step(torch.full((1, 23), 0.3))
    model = task.sim.model
    data = mujoco.MjData(model)
    data.qpos = task.sim.qpos[0]
    data.qvel = task.sim.qvel[0]
    mujoco.mj_forward(model, data)

    def read_body_state(name):
        body = data.body(name)
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body.id, velocity, 0)
        return [*body.xquat[[1, 2, 3, 0]], *velocity[3:], *velocity[:3]]

    lower, upper = model.jnt_range[:23].T
    palm = data.site("palm").xpos
    box = data.body("object")
    scales = task.object_scales[0].numpy()
    signs = np.array([(1, 1, 1), (1, 1, -1), (-1, -1, 1), (-1, -1, -1)])
    keypoints = box.xpos + (signs * 1.5 * 0.025 * scales) @ box.xmat.reshape(3, 3).T
    expected = [
        (2 * data.qpos[:23] - upper - lower) / (upper - lower),
        data.qvel[:23],
        palm,
        read_body_state("arm_7"),
        read_body_state("object"),
        *(data.site(f"{f}_tip").xpos - palm for f in ("index", "middle", "ring", "thumb")),
        *(keypoints - palm),
        *(keypoints - task.goal_keypoints[0].numpy()),
        scales,
        minima,
        [0, log(1.6), 0, 0.01 * step.reward.item()],
    ]
    assert_allclose(step.observation[0], np.concatenate(expected).clip(-10, 10), atol=1e-5)


def test_arm_actions_integrate_and_finger_actions_are_absolute():
    task = make_frozen_task("AllegroKukaRegrasping")
    task.arm_targets[:] = 0
    for _ in range(15):
        task.step(tensor([[0.3, 7.0, *[0] * 5, 0.5, *[-0.5] * 15]]))
    assert_allclose(task.sim.ctrl[0, [0, 1, 7, 8]], (0.75, 2.0944, 0.2792, 0.2225), atol=1e-3)


def test_random_forces_act_in_object_frame_and_decay():
    task = make_task("AllegroKukaRegrasping", 4000)
    task.reset()
    assert_allclose(
        task.force_probability.log10().quantile(tensor([0, 0.5, 1])), (-3, -2, -1), atol=0.05
    )
    task.force_probability[:] = 0.5
    task.sim.qpos[:, 26:] = tensor([0.5**0.5, 0, 0, 0.5**0.5])  # A quarter turn about z.
    task.apply_actions(torch.zeros(4000, 23))
    force = task.force.clone()
    pushed = force.any(1)
    assert pushed.float().mean().item() == pytest.approx(0.5, abs=0.03)
    assert force[pushed].std().item() == pytest.approx(0.3, rel=0.05)
    applied = task.sim.xfrc_applied[:, task.sim.model.body("object").id, :3]
    assert_allclose(applied, force[:, [1, 0, 2]] * tensor([-1, 1, 1]), atol=1e-6)
    task.force_probability[:] = 0
    task.apply_actions(torch.zeros(4000, 23))
    assert_allclose(task.force, force * 0.997908, rtol=1e-5)


def test_curriculum_advances_after_interval_and_successes():
    curriculum = make_task(
        "AllegroKukaRegrasping", toleranceCurriculumInterval=3
    ).tolerance_curriculum

    def step_curriculum(steps, successes, done=(True, True)):
        for _ in range(steps):
            curriculum.step(tensor(successes), tensor(done))
        return curriculum.tolerance.item()

    assert step_curriculum(2, [6.0, 0.0]) == pytest.approx(0.075)
    assert step_curriculum(1, [0.0, 0.0], done=(False, False)) == pytest.approx(0.0675)
    assert step_curriculum(9, [5.0, 0.0]) == pytest.approx(0.0675)
    assert step_curriculum(100, [3.0, 3.0]) == pytest.approx(0.01)
    assert curriculum.stage == 20


def test_throw_keeps_tolerance_and_bucket_catches_object():
    task = make_task("AllegroKukaThrow", 200, toleranceCurriculumInterval=1, successSteps=1000)
    task.reset()
    task.tolerance_curriculum.step(torch.full((200,), 50.0), torch.ones(200, dtype=bool))
    assert task.tolerance_curriculum.tolerance.item() == pytest.approx(0.075)
    bucket = task.sim.mocap_pos[:, 0]
    assert_allclose(task.goal_keypoints[:, 0], bucket + tensor([0, 0, 0.05]), atol=1e-6)
    assert 0.5 <= bucket[:, 0].abs().min() < bucket[:, 0].abs().max() <= 0.9
    assert 70 < (bucket[:, 0] > 0).sum() < 130

    task.sim.qpos[:, 23:26] = bucket + tensor([0, 0, 0.4])
    task.sim.qvel[:, 25] = -3
    is_high = bucket[:, 2] > 0.15  # In a lower bucket, the object counts as dropped.
    for _ in range(50):
        task.step(torch.zeros(200, 23))
    assert (task.read_sensors().distances[is_high, 0] < 0.1125).float().mean() > 0.95


@pytest.mark.parametrize(("name", "size"), list(zip(NAMES, (99, 117, 99))))
def test_random_rollouts_are_clipped_and_reproducible(name, size):
    def collect_observations(seed, steps):
        task = make_task(name, 8, seed=seed, episodeLength=60)
        generator = torch.Generator().manual_seed(0)
        task.reset()
        results = [task.step(torch.randn(8, 23, generator=generator)) for _ in range(steps)]
        assert not any(step.diverged.any() for step in results)
        return torch.stack([step.observation for step in results])

    observations = collect_observations(0, 300)
    assert observations.shape == (300, 8, size)
    assert observations.abs().max() <= 10
    assert torch.equal(collect_observations(0, 70), observations[:70])
    assert not torch.equal(collect_observations(1, 1), observations[:1])


def test_masked_reset_samples_initial_states_only_in_mask():
    task = make_task("AllegroKukaRegrasping", 600)
    task.reset()
    task.step(torch.ones(600, 23))
    mask = torch.arange(600) >= 100
    before = task.sim.qpos.clone()
    task.reset(mask)
    assert torch.equal(task.sim.qpos[~mask], before[~mask])
    assert torch.equal(task.clock, (~mask).float())

    def covers_range(values, low, high):
        margin = 0.03 * (np.array(high) - low)
        return np.all(abs(values.amin(0).numpy() - low) < margin) and np.all(
            abs(values.amax(0).numpy() - high) < margin
        )

    assert covers_range(task.sim.qpos[mask, 23:26], (-0.1, -0.1, 0.61), (0.1, 0.1, 0.65))
    assert covers_range(task.goal_keypoints[mask, 0], (-0.4, 0, 0.68), (0.4, 0.35, 1.05))
    assert covers_range(task.sim.qpos[mask][:, [1, 8]], (1.2045, -0.0279), (1.6233, 0.1728))
    assert covers_range(task.sim.qvel[mask, :23], -0.5, 0.5)
    assert_allclose(task.sim.qpos[mask, 19], 0.27924, atol=1e-6)
