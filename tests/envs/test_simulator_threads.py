"""SIM_NUM_THREADS, which sets the size of a CPU simulator's thread pool."""

from contextlib import closing

import pytest

from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.runner.run_spec import resolve_run_spec
from isaacgymenvs_tasks.sim.threads import get_thread_count


def build_env(*arguments):
    spec = resolve_run_spec(["train=PPO", "num_envs=8", *arguments])
    return closing(create_env_factory(spec.resolved_config, spec.hardware)(8, 0))


def test_mujoco_uses_thread_count(monkeypatch):
    monkeypatch.setenv("SIM_NUM_THREADS", "3")
    with build_env("task=Humanoid", "sim=mujoco") as env:
        assert env.task.sim._batch.nthread == 3


@pytest.mark.parametrize(("arguments", "expected"), [([], 3), (["+task.env.num_threads=1"], 1)])
def test_envpool_uses_thread_count_unless_overridden(arguments, expected, monkeypatch):
    pytest.importorskip("envpool")
    monkeypatch.setenv("SIM_NUM_THREADS", "3")
    with build_env("task=Gymnasium", "task.id=Pendulum-v1", "sim=envpool", *arguments) as env:
        assert env.vector_env.config["num_threads"] == expected


def test_get_thread_count_refuses_negative_value(monkeypatch):
    monkeypatch.setenv("SIM_NUM_THREADS", "-1")
    with pytest.raises(ValueError, match="SIM_NUM_THREADS is '-1'"):
        get_thread_count()
