"""Every key changes a new run, a resumed run and a warm start, or is refused by name.

A key runs with the first family that has it, and with PBT if PBT can mutate it. With
ENSEMBLE_RL_ALL_FAMILIES=1, it runs with every family that has it.
"""

import os
import re
import shutil
from functools import lru_cache

import pytest

from ensemble_rl.agents.registry import AGENT_CLASSES
from ensemble_rl.config.compose import compose_config, to_dict
from ensemble_rl.config.dotted_keys import flatten_keys
from ensemble_rl.config.evolution_settings import MUTABLE_SETTINGS
from ensemble_rl.config.files import list_choices
from ensemble_rl.errors import UserError
from tests.support.commands import CONFIG_PREFIX
from tests.support.run_observer import RunObserver
from tests.support.setting_rows import (
    COMMON_ARGUMENTS,
    FAMILIES,
    FAMILY_ARGUMENTS,
    MODES,
    ROW_KEYS,
    UNUSED_KEYS,
    find_row,
)

pytestmark = pytest.mark.xdist_group("settings")  # One worker, which shares the baselines.

_MUTABLE_KEYS = [CONFIG_PREFIX + key for key in (*MUTABLE_SETTINGS, "reward_shaper.scale_value")]


@lru_cache(maxsize=None)
def list_keys(train):
    """Return the leaves. test_settings.py and test_published.py cover the two omitted sections."""
    keys = flatten_keys(to_dict(compose_config(["task=Anymal", f"train={train}"]), resolve=False))
    return [key for key in keys if not key.startswith(("task.env.", "task.published."))]


def list_cases():
    cases = []
    covered_rows = set()
    for family in FAMILIES:
        for key in (key for key in list_keys(family) if key not in UNUSED_KEYS.get(family, ())):
            row = (key, repr(find_row(key, family))) if key in ROW_KEYS else key
            is_mutable = family == "PBT" and key in _MUTABLE_KEYS
            if row not in covered_rows or is_mutable or os.environ.get("ENSEMBLE_RL_ALL_FAMILIES"):
                cases.append((family, key))
            covered_rows.add(row)
    return cases


@pytest.fixture(scope="module")
def observe(tmp_path_factory):
    """Return a cached function from a family, a mode, a row and a change to the run's effects."""
    with pytest.MonkeyPatch.context() as patch:
        observer = RunObserver(tmp_path_factory.mktemp("settings"), patch)

        @lru_cache(maxsize=None)
        def observe_run(arguments, resumed_run=None, is_evaluated=False):
            return observer.observe_run(arguments, resumed_run, is_evaluated)

        def observe_mode(family, mode, row, change=()):
            arguments = (*COMMON_ARGUMENTS, f"train={family}", *FAMILY_ARGUMENTS[family])
            arguments += tuple(row.companions)
            if mode == "new":
                return observe_run((*arguments, *change), None, row.is_evaluated)[0]
            _, first_run = observe_run(arguments, None, False)
            if mode == "warm_start":
                arguments += (f"checkpoint={first_run}/nn/last.pth",)
                return observe_run((*arguments, *change), None, row.is_evaluated)[0]
            limits = [each for each in arguments if each.startswith("max_iterations=")]
            limit = 2 * int(limits[-1].partition("=")[2])
            arguments += ("experiment=run", "resume=True", f"max_iterations={limit}")
            arguments += row.resume_arguments
            return observe_run((*arguments, *change), first_run, row.is_evaluated)[0]

        _, other_run = observe_run((*COMMON_ARGUMENTS, "train=PPO", "seed=1"))
        shutil.copy(other_run / "nn/last.pth", observer.directory / "other.pth")
        yield observe_mode


def test_table_has_one_row_for_each_key_of_every_agent():
    assert {key for train in list_choices("train") for key in list_keys(train)} == ROW_KEYS


@pytest.mark.parametrize("family", FAMILIES)
def test_unchanged_setting_gives_same_effects(observe, family):
    row = find_row("seed", family)
    for mode in MODES:
        assert observe(family, mode, row, ("seed=42",)) == observe(family, mode, row), mode


@pytest.mark.parametrize(("family", "key"), list_cases())
def test_setting_changes_run_or_is_refused_by_name(observe, family, key, monkeypatch):
    class Subclass(AGENT_CLASSES[family.lower()]):
        def update(self):
            return {**super().update(), "subclass": 1.0}

    monkeypatch.setitem(AGENT_CLASSES, "subclass", Subclass)
    row = find_row(key, family)
    ignoring_modes = []
    for mode in MODES:
        has_own_value = mode == "resume" and row.resumed_value is not None
        value = row.resumed_value if has_own_value else row.value
        change = tuple(f"{key}={value}".replace(", ", ",").split())
        if mode in row.refused:
            with pytest.raises(UserError, match=re.escape(row.error or key)):
                observe(family, mode, row, change)
        elif observe(family, mode, row, change) == observe(family, mode, row):
            ignoring_modes.append(mode)
    assert not ignoring_modes
