from copy import copy
from math import atan2, cos, exp, hypot, pi, sin

import mujoco
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ensemble_rl
from ensemble_rl.errors import UserError
from isaacgymenvs_tasks.tasks.parkour.tiles import generate_tiles
from tests.support.commands import SMALL_NETWORK, config_overrides, load_run_checkpoint
from tests.support.tasks import BACKENDS, ON_WARP, make_task, refresh_sensors

DEFAULT_ANGLES = torch.tensor([-0.1, 0.8, -1.5, 0.1, 0.8, -1.5, -0.1, 1.0, -1.5, 0.1, 1.0, -1.5])
NOMINAL_DYNAMICS = {
    "addedMassRange": [0, 0],
    "centreOfMassShift": 0,
    "motorStrengthRange": [1, 1],
    "frictionRange": [1, 1],
}
GRID = np.array([(x, y) for x in np.linspace(-0.45, 1.2, 12) for y in np.linspace(-0.75, 0.75, 11)])


def make_reset_task(num_envs=5, sim="mujoco", **env):
    task = make_task("A1Parkour", num_envs, sim, **env)
    task.reset()
    return task


def step_with_zero_actions(task, steps=1):
    return [task.step(torch.zeros(task.num_envs, 12)) for _ in range(steps)][-1]


def euler_to_quaternion(roll, pitch, yaw):
    result = np.empty(4)
    mujoco.mju_euler2Quat(result, np.array([roll, pitch, yaw], dtype=float), "XYZ")
    return torch.from_numpy(result)


def cast_ground_rays(task, env, points):
    """Return the ground heights at `points` that MuJoCo's ray caster finds."""
    model = copy(task.sim.model)
    for name, rows in task.sim.editable.items():
        getattr(model, name)[:] = rows[env]
    data = mujoco.MjData(model)
    data.qpos[2] = 50
    mujoco.mj_forward(model, data)
    down = np.array([0, 0, -1.0])
    distances = [mujoco.mj_ray(model, data, [x, y, 9], down, None, 1, -1, None) for x, y in points]
    return 9 - torch.tensor(distances)


@pytest.mark.parametrize("level", [0, 4, 9])
def test_tiles_match_published_dimensions(level):
    def stack_boxes(terrain_type):
        """Return the fields of `Box`, each [columns, boxes]."""
        tiles = generate_tiles([terrain_type], 0)[40 * level : 40 * level + 40]
        assert all(len(tile.waypoints) == 8 for tile in tiles)
        return np.moveaxis(np.array([tile.boxes for tile in tiles]), 2, 0)

    def assert_covers_range(values, low, high):
        slack = 0.15 * (high - low)
        assert low - 1e-9 <= values.min() < low + slack
        assert high - slack < values.max() <= high + 1e-9

    difficulty = level / 9
    start, end, y, top, half_width, *_ = stack_boxes("hurdles")
    np.testing.assert_allclose(end - start, 0.1 + 0.3 * difficulty)
    assert_covers_range(np.diff(start), 1.2, 2.2)
    assert_covers_range(top, 0.1 + 0.1 * difficulty, 0.15 + 0.25 * difficulty)
    assert_covers_range(y, -0.4, 0.4)
    assert_covers_range(half_width, 0.4, 0.8)

    start, end, _, top, *_ = stack_boxes("steps")
    rise = 0.1 + 0.35 * difficulty
    np.testing.assert_allclose(top / rise, [[1, 2, 3, 3, 2, 1]] * 40)
    assert_covers_range(end - start, 0.3 + rise, 1.5 + rise)

    start, end, *_ = stack_boxes("gaps")
    np.testing.assert_allclose(start[:, 2:] - end[:, 1:-1], 0.1 + 0.7 * difficulty)
    assert_covers_range((end - start)[:, 2:-1], 0.8, 1.5)

    start, end, y, _, half_width, slope, _ = stack_boxes("stones")[:, :, 1:-1]
    assert_covers_range(start[:, 1:] - end[:, :-1], -0.1, 0.1 + 0.3 * difficulty)
    assert (y[:, 1:] * y[:, :-1] < 0).all()
    outer_edges = [[0.25 * difficulty] * 5 + [0.1 + 0.15 * difficulty]] * 40
    np.testing.assert_allclose(slope * half_width * np.sign(y), outer_edges)


def test_waypoints_are_ordered_and_outside_pits():
    terrain = make_task("A1Parkour").terrain
    x, y = terrain.waypoints.unbind(2)
    assert (x.diff() > 0).all()
    assert (terrain.compute_heights(torch.arange(400), x, y) > -1e-5).all()


@pytest.mark.parametrize("sim", BACKENDS)
def test_height_scan_matches_ray_casts_after_level_change(sim):
    task = make_reset_task(7, sim, startLevels=[7, 7], **NOMINAL_DYNAMICS)
    task.sim.qpos[:, 0] = 17
    task.sim.qpos[:, 2] = 3
    task.clock[:] = 998
    step_with_zero_actions(task)
    assert task.course.level.tolist() == [8] * 7
    task.sim.qpos[:, :2] = task.terrain.waypoints[task.course.tile_index, 2] + 0.013
    task.sim.qpos[:, 2] = 0.9
    task.sim.qpos[:, 3:7] = euler_to_quaternion(0.2, 0.1, 0.7)
    for _ in range(5):  # Each environment's scan is updated once in five steps.
        task.step_count += 1
        task.score()
    scans = task.observe(torch.zeros(7))[:, 53:185]
    rotated_grid = GRID @ np.array([[cos(0.7), sin(0.7)], [-sin(0.7), cos(0.7)]])
    for env in range(7):
        ground = cast_ground_rays(task, env, rotated_grid + task.sim.qpos[env, :2].numpy())
        assert_close(scans[env], (0.6 - ground).clamp(-1, 1), atol=1e-4, rtol=0)
        assert (ground.std() > 0.05) == (env % 5 != 1)  # only the flat tile is flat


@pytest.mark.parametrize("sim", BACKENDS)
def test_foot_contact_heights_match_terrain_heights(sim):
    task = make_reset_task(6, sim, startLevels=[5, 5], **NOMINAL_DYNAMICS)
    tiles = generate_tiles(task.settings.terrains, 0)[200:206]
    hurdle = tiles[0].boxes[0]
    positions = [
        ((hurdle.start + hurdle.end) / 2 - 0.17, hurdle.y),  # the front feet on it
        *(tile.waypoints[3] for tile in tiles[1:3]),
        (6, 3),  # in the pit
        tiles[4].waypoints[3],
        (1, 0),
    ]
    task.sim.qpos[:, :2] = torch.tensor(positions)
    task.sim.qpos[:, 7:] = DEFAULT_ANGLES
    under_front = task.sim.qpos[:, :1].float() + 0.17, task.sim.qpos[:, 1:2].float()
    task.sim.qpos[:, 2:3] = (
        task.terrain.compute_heights(task.course.tile_index, *under_front) + 0.36
    )
    task.sim.ctrl[:] = DEFAULT_ANGLES
    for _ in range(10):
        task.sim.step()
    x, y, z = task.sim.sensordata[:, :12].float().view(6, 4, 3).unbind(2)
    in_contact = task.sim.sensordata[:, 12:24].view(6, 4, 3).norm(dim=2) > 2
    ground = task.terrain.compute_heights(task.course.tile_index, x, y)
    assert in_contact.any(1).all()
    assert ((z - 0.02 - ground)[in_contact].abs() < 0.003).all()
    rise = 0.1 + 0.35 * 5 / 9
    expected = [hurdle.top, 0, 3 * rise, tiles[3].floor_height]
    assert ground[:4, 0].tolist() == pytest.approx(expected, abs=1e-5)


def make_airborne_task():
    """Return a task in the air above hurdles and flat ground, facing +y and rolled by 0.3."""
    task = make_reset_task(2, **NOMINAL_DYNAMICS)
    pose = torch.cat(
        (torch.tensor([0.5, -0.5, 1.0]), euler_to_quaternion(0.3, 0, pi / 2), DEFAULT_ANGLES + 0.1)
    )
    task.sim.qpos[:] = pose
    task.sim.qvel[:] = torch.tensor([0, 1.5, -0.2, 0.4, 0.8, 1.2, *[0.5] * 12])
    task.commanded_speed[:] = 0.5
    refresh_sensors(task)
    return task


def test_observation_matches_hand_computed_values():
    task = make_airborne_task()
    task.apply_actions(torch.full((2, 12), 0.5))
    for _ in range(5):
        task.step_count += 1
        task.score()
    observations = task.observe(torch.zeros(2))
    errors = [
        atan2(y + 0.5, x - 0.5) - pi / 2
        for x, y in task.terrain.waypoints[task.course.tile_index[0], :2].tolist()
    ]
    proprioception = [0.1, 0.2, 0.3, 0.3, 0, 0, *errors, 0, 0, 0.5, 1, 0]
    proprioception += [0.1] * 12 + [0.025] * 12 + [2.4] * 12 + [-0.5] * 4
    velocity = [3, -0.4 * sin(0.3), -0.4 * cos(0.3), *[0] * 6]
    body = [0, 0, 0, 0, 1, *[0] * 24]
    expected = torch.tensor([*proprioception, *[0.7] * 132, *velocity, *body])
    assert_close(observations[0, :223], expected, atol=1e-5, rtol=0)
    assert observations[1, 11:13].tolist() == [0, 1]
    assert_close(task.sim.ctrl[0].float(), DEFAULT_ANGLES + 0.6)


def test_history_holds_last_ten_observations_without_yaw_errors():
    task = make_task("A1Parkour", 3, episodeLength=14)
    observations = [task.reset()] * 10
    for step in range(1, 14):
        past = torch.stack([observation[:, :53] for observation in observations[-10:]], 1)
        past[:, :, 6:8] = 0
        result = task.step(torch.full((3, 12), 0.01 * step))
        assert_close(result.final_observation[:, 223:], past.flatten(1))
        observations.append(result.observation)
    first = observations[-1][:, :53].clone()
    first[:, 6:8] = 0
    assert result.time_out.all()
    assert_close(observations[-1][:, 223:], first.repeat(1, 10))


def test_rewards_match_hand_computed_values_and_total_is_clipped_at_zero():
    task = make_airborne_task()
    task.apply_actions(torch.full((2, 12), 0.05))
    sensors = task.sim.sensordata
    sensors[:, -12:] = 3
    sensors[1, 12:15] = torch.tensor([30, 30, 10])  # a foot against a wall
    sensors[1, 24:30] = 0.1  # the base and a thigh
    terms, fell = task.score()
    expected = {  # on hurdles, and on flat ground
        "progress": [1.5 * (1.5 * 0.5 / hypot(1.95, 0.5)) / 0.5] * 2,
        "heading": [0.5 * exp(atan2(0.5, 1.95) - pi / 2)] * 2,
        "vertical_speed": [-0.5 * (0.2 * cos(0.3)) ** 2, -((0.2 * cos(0.3)) ** 2)],
        "tumbling": [-0.05 * 0.8] * 2,
        "tilt": [0, -(sin(0.3) ** 2)],
        "joint_acceleration": [-2.5e-7 * 12 * 25**2] * 2,
        "collisions": [0, -20],
        "action_change": [-0.1 * 0.24 * 12**0.5] * 2,
        "torque_change": [-1e-7 * 108] * 2,
        "torque": [-1e-5 * 108] * 2,
        "hip_angles": [-0.5 * 0.04] * 2,
        "joint_angles": [-0.04 * 0.12] * 2,
        "stumble": [0, -1],
        "feet_on_edges": [0, 0],
    }
    for name, values in expected.items():
        assert (terms[name] / 0.02).tolist() == pytest.approx(values, rel=1e-4), name
    total = 0.02 * sum(values[0] for values in expected.values())
    assert sum(terms.values()).tolist() == pytest.approx([total, 0], abs=1e-6)
    assert not fell.any()
    task.sim.qvel[:, 0] = 3
    assert task.score()[0]["progress"].tolist() == pytest.approx([0.03] * 2)


@pytest.mark.parametrize(("level", "penalty"), [(3, 0), (4, -0.04)])
def test_foot_contacts_near_edges_are_penalized_from_level_four(level, penalty):
    task = make_reset_task(1, terrains=["gaps"], startLevels=[level, level])
    walkway = generate_tiles(["gaps"], 0)[40 * level].boxes[2]
    along = walkway.start + 0.04, walkway.end - 0.04, walkway.end - 0.06, walkway.end - 0.04
    task.sim.sensordata[0, :12] = torch.tensor([(x, walkway.y, 0.02) for x in along]).flatten()
    task.sim.sensordata[0, 14:24:3] = torch.tensor([30, 30, 30, 1.9])
    for expected in (penalty, penalty, 0):  # A contact counts for one more step.
        assert task.score()[0]["feet_on_edges"].item() == pytest.approx(expected)
        task.sim.sensordata[0, 12:24] = 0


@pytest.mark.parametrize("sim", BACKENDS)
def test_tipping_or_falling_into_pit_terminates_episode(sim):
    task = make_reset_task(4, sim, terrains=["gaps"], **NOMINAL_DYNAMICS)
    task.sim.qpos[1, 2:7] = torch.cat((torch.ones(1), euler_to_quaternion(1.55, 0, 0)))
    task.sim.qpos[2, 2:7] = torch.cat((torch.ones(1), euler_to_quaternion(0, -1.55, 2)))
    task.sim.qpos[3, :3] = torch.tensor([-3, 0, -0.26])
    task.sim.editable["geom_pos"][3, 0, 2] = -2  # the floor, well clear of the feet
    step = step_with_zero_actions(task)
    assert step.done.tolist() == step.episode["fell"].bool().tolist() == [False, True, True, True]
    assert not step.time_out.any()
    step = step_with_zero_actions(task, 50)
    assert task.clock.tolist() == [51, 50, 50, 50]
    assert (step.observation[:, 49:53] == 0.5).all()
    assert not step.episode["reward_collisions"].any()


def test_waypoint_requires_six_steps_and_last_one_truncates():
    task = make_reset_task(2, terrains=["flat"], speedRange=[2, 2])  # too fast for a promotion
    waypoints = task.terrain.waypoints[task.course.tile_index]
    for count in range(48):
        task.sim.qpos[:, :2] = waypoints[:, count // 6] + torch.tensor([[0.19, 0], [0.21, 0]])
        task.sim.qpos[:, 2] = 2
        task.sim.qvel[:] = 0
        step = step_with_zero_actions(task)
        assert step.episode["waypoints"].tolist() == [(count + 1) // 6, 0]
        assert step.time_out.tolist() == [count == 47, False]
    assert step.episode["cleared_level"].tolist() == [step.episode["terrain_level"][0] + 1, 0]
    assert task.course.waypoint_index.tolist() == [0, 0]


def test_terrain_level_changes_with_distance_covered():
    task = make_reset_task(400)
    assert task.course.level.unique().tolist() == [0, 1, 2, 3, 4, 5]
    before = torch.tensor([3, 3, 3, 3, 0, 3, *[9] * 394])
    task.course.level[:] = before
    task.commanded_speed[:] = 0.5  # The commanded distance is 10 m.
    task.sim.qpos[:, 0] = 1 + torch.tensor([8.1, 7.9, 4.1, 3.9, 1, 9, *[9] * 394])
    task.sim.qpos[:, 2] = 3
    task.clock[:] = 998
    task.clock[5] = 10
    step = step_with_zero_actions(task)
    assert step.episode["terrain_level"].tolist() == before.tolist()
    assert step.episode["cleared_level"].tolist() == [4, 0, 0, 0, 0, 4, *[10] * 394]
    assert task.course.level[:6].tolist() == [4, 3, 3, 2, 0, 3]
    assert task.course.level[6:].unique().tolist() == list(range(10))
    assert task.curriculum()["mean_terrain_level"] == task.course.level.float().mean()


@pytest.mark.parametrize("sim", BACKENDS)
def test_evaluation_levels_are_independent_of_performance(sim):
    task = make_task("A1Parkour", 40, sim, evaluationLevels=[6, 7], startLevels=[0, 0])
    task.start_evaluation()
    task.reset()
    for _ in range(2):
        assert task.course.level.unique().tolist() == [6, 7]
        task.clock[:] = 998  # In training, this time-out at the start would be a demotion.
        assert step_with_zero_actions(task).done.all()
    assert task.course.level.unique().tolist() == [6, 7]


def test_evaluation_of_earlier_run_reports_no_training_level(capsys):
    settings = ["task=A1Parkour", "train=PPO", "sim=mujoco", "num_envs=2", "experiment=a"]
    settings += [*SMALL_NETWORK, "task.env.episodeLength=100", "task.env.startLevels=[5,5]"]
    ensemble_rl.train(*settings, *config_overrides(horizon_length=2), max_iterations=1)
    checkpoint = load_run_checkpoint("a")
    assert checkpoint["env_state"]["mean_terrain_level"] == 5
    checkpoint["config"]["task"]["metric"] = "mean_terrain_level"
    del checkpoint["config"]["task"]["env"]["evaluationLevels"]
    torch.save(checkpoint, "earlier.pth")
    capsys.readouterr()
    scores = ensemble_rl.evaluate("earlier.pth", episodes=2, sim="mujoco")
    assert (scores["metric"], scores["metric_value"]) == ("cleared_level", 0)
    assert "mean_terrain_level" not in capsys.readouterr().out + str(scores)


def test_observed_dynamics_parameters_cover_ranges():
    task = make_task("A1Parkour", 300)
    body = task.reset()[:, 194:223]
    low = [0, *[-0.2] * 3, 0.6, *[-0.2] * 24]
    high = [3, *[0.2] * 3, 2, *[0.2] * 24]
    assert_close(body.amin(0), torch.tensor(low), atol=0.04, rtol=0)
    assert_close(body.amax(0), torch.tensor(high), atol=0.04, rtol=0)


@pytest.mark.parametrize("sim", BACKENDS)
def test_observed_dynamics_parameters_match_simulation(sim):
    task = make_reset_task(4, sim, centreOfMassShift=0.06)
    task.sim.qpos[:, 2] = 0.31
    task.sim.qpos[:, 7:] = DEFAULT_ANGLES
    body = step_with_zero_actions(task, 100).observation[:, 194:223]
    feet, forces = task.sim.sensordata[:, :24].float().view(4, 2, 4, 3).unbind(1)
    loads = -forces[..., 2:] / 9.81
    assert_close(loads.sum((1, 2)), 13.741 + body[:, 0], atol=0.15, rtol=0)
    for env, pressure_center in enumerate((loads * feet).sum(1) / loads.sum(1)):
        model = copy(task.sim.model)
        model.body("base").mass += body[env, 0].item()
        model.body("base").ipos += body[env, 1:4].numpy()
        data = mujoco.MjData(model)
        mujoco.mj_setConst(model, data)
        data.qpos[:] = task.sim.qpos[env]
        mujoco.mj_forward(model, data)
        center = data.body("base").subtree_com
        np.testing.assert_allclose(pressure_center[:2], center[:2], atol=0.004)  # It still sways.
    stiffness = 40 * (1 + body[:, 5:17])
    damping = 1 + body[:, 17:]
    torques = stiffness * (DEFAULT_ANGLES - task.sim.qpos[:, 7:]) - damping * task.sim.qvel[:, 6:]
    assert_close(task.sim.sensordata[:, -12:], torques, atol=0.1, rtol=0)


def test_pushes_and_command_resampling_follow_intervals():
    task = make_reset_task(100, pushInterval=3, commandInterval=2)
    task.sim.qpos[:, 2] = 3
    task.sim.qpos[:, 7:] = DEFAULT_ANGLES
    for count in range(1, 7):
        task.sim.qvel[:] = 0
        speed = task.commanded_speed.clone()
        task.curriculum()["control_steps"].zero_()  # as an evaluation does
        step_with_zero_actions(task)
        max_speed = task.sim.qvel[:, :2].abs().max().item()
        assert max_speed == pytest.approx(0 if count % 3 else 0.5, abs=0.02)
        assert (task.commanded_speed != speed).all() == (count % 2 == 0)
    assert [task.commanded_speed.min(), task.commanded_speed.max()] == pytest.approx(
        [0.3, 0.8], abs=0.03
    )


def test_actions_are_delayed_after_configured_step_count():
    task = make_reset_task(1)
    task.curriculum()["control_steps"].fill_(191_998)  # as a checkpoint does
    offsets = []
    for action in (0.1, 0.2, 0.3, 0.4):
        task.step(torch.full((1, 12), action))
        offsets.append((task.sim.ctrl[0] - DEFAULT_ANGLES).mean().item())
    assert offsets == pytest.approx([0.12, 0.24, 0.24, 0.36], abs=1e-6)


@ON_WARP
def test_backends_agree_during_landing_among_obstacles():
    cpu, warp = tasks = [make_reset_task(10, sim) for sim in ("mujoco", "warp")]
    for task in tasks:
        position = task.course.get_targets()[:, 1]
        task.sim.qpos[:, :2] = position
        task.sim.qpos[:, 2:3] += task.terrain.compute_heights(
            task.course.tile_index, *position.split(1, 1)
        )
    for actions in torch.rand(15, 10, 12, generator=torch.Generator().manual_seed(0)) - 0.5:
        expected = cpu.step(0.3 * actions)
        actual = warp.step(0.3 * actions)
    assert (warp.sim.qpos - cpu.sim.qpos).abs().max() < 1e-3
    assert_close(actual.episode, expected.episode, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("terrains", ["lava"]),
        ("terrains", []),
        ("startLevels", [0, 10]),
        ("speedRange", [0, 1]),
        ("pushInterval", 0),
        ("addedMassRange", [-7, 0]),
    ],
)
def test_invalid_setting_error_names_key(key, value):
    with pytest.raises(UserError, match=f"task.env.{key} is"):
        make_task("A1Parkour", **{key: value})
