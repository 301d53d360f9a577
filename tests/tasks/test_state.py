"""Saving and loading the state of a task, and migrating the keys of earlier checkpoint formats."""

import json
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.runs.migrations import _migrate_task_state
from isaacgymenvs_tasks.tasks.anymal.walking import Anymal
from isaacgymenvs_tasks.tasks.state import StateMismatchError, load_state_dict, state_dict
from tests.support.tasks import EACH_TASK, make_config, make_subclass_task, make_task, step_randomly

# The keys that commit 806e151 saved. Do not update this file: extend the migration instead.
FORMAT_2_KEYS = json.loads((Path(__file__).parent / "data/format_2_state_keys.json").read_bytes())
CUSTOM_PATHS = [
    "_bonus",
    "_helper._count",
    "_stance_scale",
    "down",
    "x",
    "_x",
    "_clock",
    "_generator",
]


class CustomAnymal(Anymal):
    """Has a tensor at each of `CUSTOM_PATHS`, some of which differ only in their underscores."""

    def set_up(self):
        super().set_up()
        self._helper = SimpleNamespace(_count=self.zeros())
        for path in CUSTOM_PATHS:
            if "." not in path:
                setattr(self, path, self.zeros())


@EACH_TASK
def test_loaded_task_continues_bit_for_bit(name):
    original = make_task(name, 4, episodeLength=9)
    original.reset()
    step_randomly(original, 13)
    loaded = make_task(name, 4, episodeLength=9)
    loaded.reset()
    load_state_dict(loaded, state_dict(original))
    for actual, expected in zip(step_randomly(loaded, 20), step_randomly(original, 20)):
        assert_close(tuple(actual), tuple(expected), atol=0, rtol=0)
    with pytest.raises(StateMismatchError, match=r"'sim.qpos'.* has \[4, \d+\].* expects \[3, "):
        load_state_dict(make_task(name, 3), state_dict(original))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("fell", None, "Missing key 'fell'"),
        ("generator", None, "Missing key 'generator'"),
        ("extra", torch.zeros(2), "Unexpected key 'extra'"),
        ("fell", torch.zeros(3), "Shape mismatch for key 'fell'"),
        ("generator", torch.zeros(16, dtype=torch.uint8), "Shape mismatch for key 'generator'"),
    ],
)
def test_mismatched_state_raises_and_leaves_task_unchanged(key, value, message):
    source = make_task("Anymal", seed=1)
    source.reset()
    step_randomly(source, 2)
    state = state_dict(source)
    if value is None:
        del state[key]
    else:
        state[key] = value
    task = make_task("Anymal")
    expected = state_dict(task)
    with pytest.raises(StateMismatchError, match=message):
        load_state_dict(task, state)
    assert_close(state_dict(task), expected, atol=0, rtol=0)


def test_keys_omit_leading_underscores_unless_they_would_collide():
    keys = state_dict(make_subclass_task(CustomAnymal, "Anymal")).keys()
    assert keys - state_dict(make_task("Anymal")).keys() == {
        *("bonus", "helper.count", "stance_scale", "down"),
        *("x", "_x", "_clock", "_generator"),
    }


@EACH_TASK
def test_format_2_keys_migrate_to_current_keys(name):
    stored = dict.fromkeys(FORMAT_2_KEYS[name])
    migrated = _migrate_task_state(make_config(name)["task"]["env"], stored)
    assert len(migrated) == len(stored)
    assert migrated.keys() == state_dict(make_task(name)).keys()


def test_format_2_state_of_subclass_loads_into_matching_attributes():
    task = make_subclass_task(CustomAnymal, "Anymal")
    env_settings = make_config("Anymal")["task"]["env"]
    current = state_dict(task)
    # Migrating the old paths as values gives the old path of each current key.
    paths = _migrate_task_state(env_settings, {path: path for path in FORMAT_2_KEYS["Anymal"]})
    stored = {path: current[key] for key, path in paths.items()}
    stored.update({path: task.zeros() + index for index, path in enumerate(CUSTOM_PATHS, start=1)})

    load_state_dict(task, _migrate_task_state(env_settings, stored))
    for index, path in enumerate(CUSTOM_PATHS, start=1):
        assert attrgetter(path)(task).tolist() == [index, index], path
    assert not task.clock.any()


def test_migration_renames_nothing_in_unrelated_task_with_marker_key():
    migrated = _migrate_task_state({"rotRewardScale": 1.0}, {"_lower": 1, "_upper": 2})
    assert migrated == {"lower": 1, "upper": 2}
