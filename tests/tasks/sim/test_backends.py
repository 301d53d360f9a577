"""Both engines under the same task code. Warp runs on its CPU device."""

import gc
from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close

from tests.support import scripted_grasp
from tests.support.tasks import ON_WARP, make_task

pytestmark = ON_WARP


@pytest.mark.parametrize("sim", ["mujoco", "warp"])
def test_scripted_grasp_lifts_and_holds_cube(sim):
    task = make_task("AllegroKukaRegrasping", 1, sim, randomizeObjectDimensions=False, forceScale=0)
    scripted_grasp.place_cube(task)
    *steps, last = scripted_grasp.grasp_and_lift(task)
    assert not any(step.done for step in steps)
    assert last.episode["reward_lift_bonus"] == 300
    assert last.episode["held"] == 1
    assert task.sim.qpos[0, 25] > 0.78
    assert not any(task.sim.take_overflows().values())


@pytest.mark.parametrize("name", ["AllegroKukaReorientation", "AllegroKukaThrow"])
def test_backends_agree_over_short_horizon(name):
    """A third of a second: the object lands, and the robot moves."""
    cpu, warp = (make_task(name, 8, sim) for sim in ("mujoco", "warp"))
    assert_close(warp.reset(), cpu.reset(), atol=1e-5, rtol=0)
    generator = torch.Generator().manual_seed(0)
    errors = []
    for _ in range(20):
        actions = torch.rand(8, 23, generator=generator) - 0.5
        warp.generator.set_state(cpu.generator.get_state())  # The same random forces.
        expected = cpu.step(actions)
        actual = warp.step(actions)
        errors.append((warp.sim.qpos - cpu.sim.qpos).abs().amax(1))
    assert torch.stack(errors).max() < 1e-3
    assert_close(actual.reward, expected.reward, atol=0.01, rtol=0)
    assert_close(actual.observation, expected.observation, atol=0.02, rtol=0)


@pytest.mark.parametrize("sim", ["mujoco", "warp"])
def test_object_size_differs_between_environments(sim):
    task = make_task("AllegroKukaRegrasping", 6, sim, forceScale=0)
    task.reset()
    task.sim.qpos[:, 23:] = torch.tensor([0.1, -0.1, 0, 1, 0, 0, 0])
    resting_heights = 0.53 + 0.025 * task.object_scales[:, 2]
    task.sim.qpos[:, 25] = resting_heights + 0.005
    task.sim.qpos[:, 1] = task.arm_targets[:, 1] = 0.5  # Raise the arm above the object.
    for _ in range(15):
        task.step(torch.zeros(6, 23))
    assert len(resting_heights.unique()) > 2
    assert_close(task.read_sensors().object_position[:, 2], resting_heights, atol=1e-3, rtol=0)


@pytest.mark.parametrize("sim", ["mujoco", "warp"])
def test_divergence_resets_only_affected_environment(sim):
    task = make_task("AllegroKukaRegrasping", 3, sim)
    task.reset()
    task.sim.qvel[1, 2] = torch.nan
    step = task.step(torch.zeros(3, 23))
    assert step.done.tolist() == step.diverged.tolist() == [False, True, False]
    for result in (step, task.step(torch.zeros(3, 23))):
        assert result.observation.isfinite().all()
        assert result.reward.isfinite().all()
    assert task.clock.tolist() == [2, 1, 2]


def test_failed_physics_capture_is_reported_once(monkeypatch, capsys):
    simulator = make_task("AllegroKukaRegrasping", 1, "warp").sim
    capsys.readouterr()
    monkeypatch.setattr("warp.ScopedCapture", Mock(side_effect=RuntimeError("old driver")))
    assert [simulator._capture(simulator._update_sensors, None) for _ in range(2)] == [None, None]
    (note,) = capsys.readouterr().err.splitlines()
    assert note.endswith("RuntimeError('old driver'); continuing eagerly.")
    assert gc.isenabled()
