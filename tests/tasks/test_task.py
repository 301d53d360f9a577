"""The properties that every built-in task must have, on both backends."""

from pathlib import Path

import pytest
import torch
import yaml
from torch.testing import assert_close

from tests.support.tasks import BACKENDS, EACH_TASK, TASK_SIZES, make_task, step_randomly

TASK_CONFIG_DIRECTORY = Path(__file__).parents[2] / "cfg/task"


def test_task_sizes_cover_every_task_with_an_entry():
    paths = TASK_CONFIG_DIRECTORY.glob("*.yaml")
    names = {path.stem for path in paths if yaml.safe_load(path.read_bytes()).get("entry")}
    assert names == set(TASK_SIZES)


@EACH_TASK
@pytest.mark.parametrize("sim", BACKENDS)
def test_random_steps_have_expected_sizes_and_stay_finite(name, sim):
    task = make_task(name, 4, sim)
    assert (task.num_observations, task.num_actions) == TASK_SIZES[name]
    assert task.reset().shape == (4, task.num_observations)
    steps = step_randomly(task, 1000 if sim == "mujoco" else 5)
    observations = torch.stack([step.observation for step in steps])
    assert observations.shape[1:] == (4, task.num_observations)
    assert {step.observation.dtype for step in steps} == {torch.float32}
    assert observations.isfinite().all()
    assert torch.stack([step.reward for step in steps]).isfinite().all()
    assert not torch.stack([step.diverged for step in steps]).any()


@EACH_TASK
@pytest.mark.parametrize("sim", BACKENDS)
def test_masked_reset_leaves_other_environments_unchanged(name, sim):
    task = make_task(name, 4, sim)
    reference = make_task(name, 4, sim)
    for instance in (task, reference):
        instance.reset()
        step_randomly(instance, 3)
    mask = torch.tensor([False, True, False, True])
    task.reset(mask)
    reference.generator.set_state(task.generator.get_state())
    assert task.clock.tolist() == [3, 0, 3, 0]
    for actual, expected in zip(step_randomly(task, 2), step_randomly(reference, 2)):
        assert_close(actual.observation[~mask], expected.observation[~mask], atol=0, rtol=0)
        assert_close(actual.reward[~mask], expected.reward[~mask], atol=0, rtol=0)
        assert (actual.observation[mask] != expected.observation[mask]).any(1).all()


@EACH_TASK
@pytest.mark.parametrize("sim", BACKENDS)
def test_seed_determines_rollout(name, sim):
    def collect_observations(seed, step_count):
        task = make_task(name, 4, sim, seed, episodeLength=4)
        initial = task.reset()
        return torch.stack(
            [initial, *(step.observation for step in step_randomly(task, step_count))]
        )

    expected = collect_observations(1, 7)
    assert torch.equal(collect_observations(1, 7), expected)
    assert not torch.equal(collect_observations(2, 1), expected[:2])


@EACH_TASK
@pytest.mark.filterwarnings("ignore:Inertia matrix is too close to singular")
def test_diverged_environment_is_reset_and_reported(name):
    task = make_task(name, 4)
    task.reset()
    task.sim.qvel[1, 0] = 1e30
    task.sim.qpos[2, -1] = torch.nan
    diverged_step, *later_steps = step_randomly(task, 4)
    assert diverged_step.diverged.tolist() == [False, True, True, False]
    assert diverged_step.done[1:3].all()
    assert not diverged_step.reward[1:3].any()
    for step in (diverged_step, *later_steps):
        assert step.observation.isfinite().all()
        assert step.reward.isfinite().all()
    assert not any(step.diverged.any() for step in later_steps)
    assert not list(Path().iterdir())  # MuJoCo wrote no log file.
