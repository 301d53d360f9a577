"""The Warp backend omits redundant stages, and must equal plain `mjwarp.step` bit for bit."""

from dataclasses import replace

import mujoco
import pytest
import torch
from torch.testing import assert_close

from isaacgymenvs_tasks.sim import load_simulator_class
from tests.support.tasks import ON_WARP, make_task, step_randomly

pytestmark = ON_WARP


def run_every_stage(simulator):
    simulator._kinematics_cache = None
    simulator._list_redundant_stages = lambda substep: []


def collect_steps_around_writes(task):
    """Return steps with resets, between which the state is written without a refresh."""
    sim = task.sim
    task.reset()
    steps = step_randomly(task, 1)
    fields = [sim.qpos, sim.qvel, sim.mocap_pos, sim.editable.get("geom_pos", sim.mocap_quat)]
    for env_index, field in enumerate(fields):
        field[env_index] += 0.05
    steps += step_randomly(task, 3)
    return [tuple(step) for step in steps], sim.qpos, sim.sensordata


@pytest.mark.parametrize("name", ["ShadowHand", "A1Parkour"])
def test_steps_equal_steps_with_every_stage(name):
    task, reference = (make_task(name, 5, "warp", episodeLength=4) for _ in range(2))
    assert task.sim._kinematics_cache
    run_every_stage(reference.sim)
    assert_close(
        collect_steps_around_writes(task), collect_steps_around_writes(reference), atol=0, rtol=0
    )


def test_rk4_recomputes_kinematics_at_intermediate_states():
    scene = make_task("Anymal").sim.scene
    scene.model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
    simulators = [load_simulator_class("warp")(replace(scene, substeps=1), 1, "cpu") for _ in "ab"]
    run_every_stage(simulators[1])
    for simulator in simulators:
        simulator.qvel += 1
        simulator.step()
    assert_close(simulators[0].qvel, simulators[1].qvel, atol=0, rtol=0)


def test_refresh_skips_unmodified_worlds():
    sim = make_task("Anymal", 2, "warp").sim
    sim.refresh(torch.ones(2, dtype=torch.bool))
    heights = sim._data.xpos.numpy()[:, 1, 2]
    heights[:] = -1
    sim.qpos[1, 2] = 3
    sim.refresh(torch.tensor([False, True]))
    assert heights.tolist() == [-1, 3]


def test_undetected_write_disables_cache(monkeypatch, capsys):
    monkeypatch.setattr("isaacgymenvs_tasks.sim.warp_kinematics._UNREAD_FIELDS", ("qpos", "qvel"))
    sim = make_task("Anymal", 2, "warp").sim
    (note,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("note")]
    assert "xpos differs" in note
    sim.qpos[1, 2] = 3
    sim.refresh(torch.tensor([False, True]))
    assert sim._data.xpos.numpy()[1, 1, 2] == 3
