"""The two-arm AllegroKuka tasks: their scene, rewards, terminations and observations."""

from itertools import product
from math import log

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import tensor

from tests.support import scripted_grasp
from tests.support.frozen_kuka import make_frozen_kuka, step_with_object
from tests.support.tasks import BACKENDS, make_task

NAMES = [f"AllegroKukaTwoArms{name}" for name in ("Regrasping", "Reorientation", "Obstacle")]
REGRASPING, REORIENTATION, OBSTACLE = NAMES
SIDES = ("left", "right")
FINGERS = ("index", "middle", "ring", "thumb")
INITIAL_ANGLES = (-1.571, 1.571, 0, 1.6, 0, 1.485, 2.358, *[0] * 12, 0.3, 0, 0, 0)
GOAL = (0.75, 0.2, 1.0)
# Shoulder and elbow angles, from and to. The fingertips end at heights of about 0.7 and 0.87.
LOW_REACH = ((0.5, -1.1), (0.9, -0.55))
SLOT_REACH = ((1.05, 0), (1.14, 0))
PLAIN_CUBE = {"randomizeObjectDimensions": False, "forceScale": 0}


def make_frozen_task(name, **settings):
    return make_frozen_kuka(name, INITIAL_ANGLES * 2, GOAL, **settings)


def build_mjdata(task, env=0):
    """Return a new MjData with the state of one environment."""
    data = mujoco.MjData(task.sim.model)
    data.qpos = task.sim.qpos[env]
    data.qvel = task.sim.qvel[env]
    mujoco.mj_forward(task.sim.model, data)
    return data


def read_fingertips(data):
    """Return the fingertip positions [2, 4, 3]."""
    return np.array([[data.site(f"{side}_{f}_tip").xpos for f in FINGERS] for side in SIDES])


def extend_arms(task, path, is_moving):
    """Extend the arms in `is_moving` [N, 2]. Return how far their fingertips pass x = 0."""
    scripted_grasp.place_cube(task, 0.1)
    # This base angle aligns the two middle fingers.
    near, far = (
        tensor([-1.581, shoulder, 0, elbow, 0, 0, *INITIAL_ANGLES[6:]]) for shoulder, elbow in path
    )
    task.sim.qpos[:, :46] = near.repeat(2)
    task.sim.qpos[:, 47] = 0.15  # Move the cube away from the hands.
    lower, upper = tensor(task.sim.model.jnt_range[:23].T).float()
    max_overlap = torch.full(is_moving.shape, -1.0)
    for fraction in torch.linspace(0, 2, 60).clamp(max=1):
        targets = near.lerp(far, fraction * is_moving[..., None])  # [N, 2, 23]
        task.step((2 * (targets - lower) / (upper - lower) - 1).flatten(1))
        past = task.read_sensors().fingertip_positions[..., 0] * tensor([[1], [-1]])
        max_overlap.clamp_(min=past.amax(2))
    return max_overlap


def test_scene_matches_published_dimensions():
    task = make_frozen_task(OBSTACLE, **PLAIN_CUBE)
    task.sim.qpos[0, 46:49] = tensor(GOAL)
    model = task.sim.model
    data = build_mjdata(task)
    assert_allclose(data.site("left_palm").xpos, (-0.471, 0.014, 0.753), atol=1e-3)
    assert data.geom("left_palm").xmat[0] > 0.9  # The fingers point along +x.
    # The second robot is the first one rotated by 180 degrees, and not its mirror image.
    left, right = read_fingertips(data)
    assert_allclose(right, left * (-1, -1, 1), atol=1e-6)
    assert data.ncon == 0

    robot = 3.45 + 3.48 + 4.06 + 3.48 + 2.16 + 2.35 + 3.13 + 0.1 + 1.71  # links, flange and hand
    assert model.body_mass.sum() == pytest.approx(2 * robot + 0.05, abs=0.02)
    assert_allclose(model.actuator_forcerange[:, 1], ([300] * 7 + [0.35] * 16) * 2)
    for name, height, edges in (
        ("table", 0.38, (1.1, 0.4, 0.3)),
        ("lower_wall", 0.65, (0.05, 0.4, 0.3)),
        ("upper_wall", 1.5, (0.05, 0.4, 1.0)),
    ):
        assert_allclose(data.geom(name).xpos, (0, 0, height))
        assert_allclose(2 * model.geom(name).size, edges)


def test_robots_collide_with_each_other_and_keep_self_collision_masks():
    def get_collision_pairs(model, first, second):
        links = [f"arm_{link}" for link in range(2, 8)]
        links += ["palm", *(f"{finger}_{link}" for finger in FINGERS for link in (1, 2, 3))]
        pairs = product(*([model.geom(p + link) for link in links] for p in (first, second)))
        return [bool(a.contype & b.conaffinity or b.contype & a.conaffinity) for a, b in pairs]

    model, one_arm_model = (
        make_task(name).sim.model for name in (REGRASPING, "AllegroKukaRegrasping")
    )
    assert all(get_collision_pairs(model, "left_", "right_"))
    for prefix in ("left_", "right_"):
        assert get_collision_pairs(model, prefix, prefix) == get_collision_pairs(
            one_arm_model, "", ""
        )


@pytest.mark.parametrize("sim", BACKENDS)
def test_colliding_hands_deflect_fingers(sim):
    task = make_task(REGRASPING, 2, sim, **PLAIN_CUBE)
    extend_arms(task, LOW_REACH, tensor([(True, True), (True, False)]))
    for _ in range(60):  # An arm that still swings deflects its own fingers.
        task.sim.step()
    colliding, free = (task.sim.qpos[:, 7:23] - tensor(INITIAL_ANGLES[7:])).abs().amax(1)
    assert free < 0.001
    assert colliding > 0.03


def test_rewards_match_hand_computed_terms():
    task = make_frozen_task(REGRASPING)
    task.sim.qvel[0, :46] = -2  # There is no speed penalty.
    step_with_object(task, (0, -0.5, 0.58))
    task.min_distances[:] = torch.inf
    task.observe(torch.zeros(1))
    zero = dict.fromkeys(("approach", "lift", "lift_bonus", "goal_progress", "goal_bonus"), 0)
    assert step_with_object(task, (0, -0.5, 0.58))[1] == pytest.approx(zero, abs=1e-3)

    tips = read_fingertips(build_mjdata(task)).reshape(8, 3)
    visited = [(0, -0.5, 0.58)]

    def check_rewards(position, **expected):
        best = np.min([np.linalg.norm(tips - at, axis=1) for at in visited], axis=0)
        approach = 50 * (best - np.linalg.norm(tips - position, axis=1)).clip(0).sum()
        visited.append(position)
        step, terms = step_with_object(task, position)
        assert terms == pytest.approx({**zero, "approach": approach, **expected}, abs=2e-3)
        assert step.reward.item() == pytest.approx(approach + sum(expected.values()), abs=2e-3)
        return approach

    first, second = (
        np.linalg.norm(np.subtract(GOAL, (0, *at))) for at in ((-0.4, 0.68), (-0.3, 0.74))
    )
    assert check_rewards((0, -0.4, 0.68), lift=2) > 20
    check_rewards((0, -0.3, 0.74), lift_bonus=300, goal_progress=200 * (first - second))
    assert check_rewards((-0.3, 0, 0.74)) > 20  # The approach reward continues after the lift.
    check_rewards((0.75, 0.2, 0.885), goal_progress=200 * (second - 0.115))
    check_rewards((0.75, 0.2, 0.89), goal_progress=1, goal_bonus=1000 / 30)


def test_success_requires_thirty_near_goal_steps_and_respawns_object():
    task = make_frozen_task(REGRASPING)
    for _ in range(29):
        step_with_object(task, GOAL)
    assert (task.successes, task.clock, task.lifted) == (0, 29, 1)
    step, _ = step_with_object(task, GOAL)
    assert (task.successes, task.clock, task.lifted, step.done) == (1, 0, 0, 0)
    assert_allclose(task.sim.qpos[0, :46], INITIAL_ANGLES * 2, atol=1e-6)
    assert (abs(task.sim.qpos[0, 46:49].abs() - tensor([0.35, 0, 0.63])) <= 0.1).all()
    assert torch.equal(task.min_distances, task.read_sensors().distances)


@pytest.mark.parametrize("name", [REORIENTATION, OBSTACLE])
def test_reorientation_success_requires_pose_and_keeps_object(name):
    task = make_frozen_task(name, randomizeObjectDimensions=False, successTolerance=0.05)
    # Each keypoint is 0.106 off.
    assert step_with_object(task, GOAL, (0, 0, 0, 1))[1]["goal_bonus"] == 0
    assert step_with_object(task, GOAL)[1]["goal_bonus"] == pytest.approx(1000)
    assert (task.successes, task.lifted) == (1, True)
    assert_allclose(task.sim.qpos[0, 46:49], GOAL, atol=1e-6)


@pytest.mark.parametrize(("name", "limit"), list(zip(NAMES, (400, 600, 600))))
def test_drop_and_time_limit_terminate_but_distance_does_not(name, limit):
    task = make_frozen_task(name)
    assert [step_with_object(task, (0, -3, height))[0].done for height in (0.11, 0.09)] == [
        False,
        True,
    ]
    task.clock[:] = limit - 3
    assert [step_with_object(task, (0, -3, 0.5))[0].done for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("name", "signs"),
    [
        (REGRASPING, [(0, 0, 0)]),
        (REORIENTATION, [(1, 1, 1), (1, 1, -1), (-1, -1, 1), (-1, -1, -1)]),
    ],
)
def test_observation_matches_mjdata(name, signs):
    task = make_task(name, 1)
    task.reset()
    goal = task.goal_keypoints[0].numpy()
    errors = []
    model = task.sim.model
    scales = task.object_scales[0].numpy()

    def compute_keypoints():
        box = build_mjdata(task).body("object")
        return box.xpos + (np.array(signs) * 1.5 * 0.025 * scales) @ box.xmat.reshape(3, 3).T

    for _ in range(6):
        errors.append(np.linalg.norm(compute_keypoints() - goal, axis=1).max())
        step = task.step(torch.linspace(-0.4, 0.4, 46)[None])
    data = build_mjdata(task)

    def read_body_state(name):
        body = data.body(name)
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body.id, velocity, 0)
        return [*body.xquat[[1, 2, 3, 0]], *velocity[3:], *velocity[:3]]

    lower, upper = model.jnt_range[:46].T
    palms = [data.site(f"{side}_palm").xpos for side in SIDES]
    expected = [
        (2 * data.qpos[:46] - upper - lower) / (upper - lower),
        data.qvel[:46],
        *palms,
        *map(read_body_state, ("left_arm_7", "right_arm_7", "object")),
        *(tip - palm for tips, palm in zip(read_fingertips(data), palms) for tip in tips),
        *(keypoint - palm for palm in palms for keypoint in compute_keypoints()),
        *(compute_keypoints() - goal),
        scales,
        [min(errors), 0, log(1.6), 0, 0.01 * step.reward.item()],
    ]
    assert_allclose(step.observation[0], np.concatenate(expected).clip(-10, 10), atol=1e-5)


def test_actions_are_absolute_targets():
    task = make_frozen_task(REGRASPING)
    actions = torch.zeros(1, 46)
    actions[0, [0, 7, 24, 31, 23]] = tensor([-0.5, 0.5, 1, -0.5, 1])
    for _ in range(3):
        task.step(actions)
    # The last is too far: its offset from the joint is limited to that of 10 rad/s, 10 * 5 / 40.
    targets = (-1.4835, 0.2792, 2.0944, 0.2225, -1.571 + 1.25)
    assert_allclose(task.sim.ctrl[0, [0, 7, 24, 31, 23]], targets, atol=1e-3)


def test_arm_joints_move_to_distant_targets_at_speed_limit():
    task = make_task(REGRASPING, 1, **PLAIN_CUBE)
    scripted_grasp.place_cube(task)
    upright = [-2.9, 0, -2.9, 0, -2.9, 0, -2.9]
    task.sim.qpos[0, 23:30] = tensor(upright)
    speeds = []
    for _ in range(50):
        task.step(scripted_grasp.compute_actions(task, -np.array(upright), scripted_grasp.OPEN, 1))
        speeds.append(task.sim.qvel[0, 23:30:2].clone())
    assert_allclose(torch.stack(speeds).amax(0), 9.5, atol=1)


def test_object_and_goal_sides_are_independent():
    task = make_task(REGRASPING, 1000, randomizeObjectDimensions=False)
    task.reset()
    starts = task.sim.qpos[:, 46:49].float().clone()
    goals = task.goal_keypoints[:, 0].clone()
    pairings = torch.bincount(2 * (starts[:, 0] > 0) + (goals[:, 0] > 0))
    assert_allclose(pairings, [250] * 4, atol=45)
    starts[:, 0].abs_()
    goals[:, 0].abs_()
    for values, low, high in (
        (starts, (0.25, -0.1, 0.61), (0.45, 0.1, 0.65)),
        (goals, (0.55, -0.5, 0.68), (0.95, 0.5, 1.05)),
        (task.sim.qpos[:, [3, 26, 31]], (1.2306, 1.2306, -0.0279), (1.6494, 1.6494, 0.1728)),
    ):
        assert_allclose(torch.stack((values.amin(0), values.amax(0))), (low, high), atol=0.006)


def test_random_forces_act_in_object_frame():
    task = make_task(REGRASPING, 4)
    task.reset()
    task.force_probability[:] = 1
    task.sim.qpos[:, 49:] = tensor([0.5**0.5, 0, 0, 0.5**0.5])  # A quarter turn about z.
    task.step(torch.zeros(4, 46))
    applied = task.sim.xfrc_applied[:, task.sim.model.body("object").id, :3]
    assert applied.all()
    assert_allclose(applied, task.force[:, [1, 0, 2]] * tensor([-1, 1, 1]), atol=1e-6)


@pytest.mark.parametrize("sim", BACKENDS)
def test_wall_blocks_object_except_at_slot_and_sides(sim):
    def detect_crossings(name):
        task = make_task(name, 4, sim, **PLAIN_CUBE)
        scripted_grasp.place_cube(task)
        # At the lower part, the upper part, the slot, and past the side.
        targets = [(0, 0.7), (0, 1.3), (0, 0.93), (0.26, 0.7)]
        task.sim.qpos[:, 46:49] = tensor([(-0.12, *target) for target in targets])
        task.sim.qvel[:, 46] = 2
        rest = scripted_grasp.compute_actions(task, INITIAL_ANGLES[:7], scripted_grasp.OPEN)
        for _ in range(7):
            task.step(rest)
        return (task.sim.qpos[:, 46] > 0.05).tolist()

    assert detect_crossings(OBSTACLE) == [False, False, True, True]
    assert detect_crossings(REORIENTATION) == [True] * 4


@pytest.mark.parametrize(
    ("name", "path", "passes"),
    [(REORIENTATION, LOW_REACH, True), (OBSTACLE, LOW_REACH, False), (OBSTACLE, SLOT_REACH, True)],
)
def test_wall_blocks_either_hand_except_at_slot(name, path, passes):
    task = make_task(name, 2, **PLAIN_CUBE)
    max_overlap = extend_arms(task, path, torch.eye(2, dtype=torch.bool)).diagonal()
    # A fingertip point lies 0.013 ahead of the finger, so the wall's face stops it near -0.012.
    assert (max_overlap > 0 if passes else max_overlap < -0.005).all()


@pytest.mark.parametrize("sim", BACKENDS)
@pytest.mark.parametrize(("arm", "x"), [(0, -0.35), (1, 0.35)])
def test_either_arm_lifts_and_holds_cube(sim, arm, x):
    task = make_task(OBSTACLE, 1, sim, **PLAIN_CUBE)
    scripted_grasp.place_cube(task, x)
    *steps, last = scripted_grasp.grasp_and_lift(task, arm)
    assert not any(step.done for step in steps)
    assert (last.episode["reward_lift_bonus"], last.episode["held"]) == (300, 1)
    assert task.sim.qpos[0, 48] > 0.78
