"""Every key of `task.env` is read by its task, and a stored run accepts a new value for it."""

from dataclasses import is_dataclass

import pytest

from ensemble_rl.config.compose import compose_run, to_dict
from ensemble_rl.config.dotted_keys import flatten_keys
from ensemble_rl.config.schema import import_entry_class, parse_settings
from ensemble_rl.envs.mujoco_env import MujocoEnv
from isaacgymenvs_tasks.sim.mujoco_simulator import MujocoSimulator
from tests.support.tasks import EACH_TASK, make_config, step_randomly


class RecordingDict(dict):
    def __init__(self, values, read_keys, prefix):
        super().__init__(values)
        self.read_keys = read_keys
        self.prefix = prefix

    def __getitem__(self, name):
        self.read_keys.add(self.prefix + name)
        return super().__getitem__(name)

    def values(self):
        return [self[name] for name in self]


def record_reads(section, read_keys, prefix=""):
    """Return validated settings that add the dotted key of each later read to `read_keys`."""
    if is_dataclass(section):
        for name, value in vars(section).items():
            setattr(section, name, record_reads(value, read_keys, f"{prefix}{name}."))

        class Recording(type(section)):
            def __getattribute__(self, name):
                read_keys.add(prefix + name)
                value = super().__getattribute__(name)
                return RecordingDict(value, read_keys, prefix) if name == "__dict__" else value

        section.__class__ = Recording
    return section


@EACH_TASK
def test_task_reads_every_key(name):
    # The force's decay matters only with a force.
    task_config = make_config(name, **({"forceScale": 1.0} if "Kuka" in name else {}))["task"]
    task_class = import_entry_class(task_config["entry"])
    read_keys = set()
    settings = record_reads(parse_settings(task_class.Settings, task_config["env"], ""), read_keys)
    task = task_class(settings, MujocoSimulator, 1, "cpu", 0)
    MujocoEnv(task, "cpu").reset()
    step_randomly(task, 1)
    task.start_evaluation()
    assert flatten_keys(task_config["env"]).keys() - read_keys == set()


@EACH_TASK
@pytest.mark.parametrize("is_resumed", [True, False])
def test_argument_replaces_every_stored_key(name, is_resumed):
    saved_config = make_config(name)
    expected = {key: f"new_{key}" for key in flatten_keys(saved_config["task"]["env"])}
    arguments = [f"task.env.{key}={value}" for key, value in expected.items()]
    config = compose_run(arguments, saved_config, is_resumed).config
    assert flatten_keys(to_dict(config.task.env)) == expected
