"""A stored checkpoint is restored whole, and one that lacks a key is refused."""

import copy
import shutil
from collections import Counter
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map

from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.errors import UserError
from ensemble_rl.runner.builder import build_agent
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.runs.checkpoints import decode_checkpoint
from ensemble_rl.runs.migrations import FORMAT_VERSION
from tests.support.commands import ROOT, load_run_checkpoint, run_train_command

# Commit 806e151 stored these in mid-episode, after evolution had replaced policies.
FIXTURES = ["format_2_cpo", "format_2_pbt", "format_2_capo"]
RESUME = ["experiment=a", "resume=True", "sim_device=cpu", "rl_device=cpu"]
# The keys inside these belong to torch, to the configuration or to the log files.
OPAQUE_KEYS = {"config", "task_env", "state", "param_groups", "logs", "interface"}


def is_superseded(path):
    """Whether a key of format 2 holds the biased episode statistics, which format 4 replaces."""
    return (
        path[:2] == ("progress", "episodes")
        or (path[:2] == ("progress", "fitness") and path[2:3] not in ((), ("_stage",)))
        or path[2:4] == ("learner", "fitness")
        or path[2:] == ("learner", "episodes", "_awaited")
    )


def install_run(fixture):
    Path("runs/a/nn").mkdir(parents=True)
    for name in ("best", "last"):
        shutil.copy(ROOT / f"tests/data/{fixture}.pth", f"runs/a/nn/{name}.pth")
    return load_run_checkpoint("a")


def read_files():
    return {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}


def restore_agent():
    spec = resolve_run_spec(RESUME)
    env = create_env_factory(to_dict(spec.config), spec.hardware)(spec.num_envs, spec.seed)
    agent = build_agent(spec, env)
    agent.init_tensors()
    return agent


def save_again(agent):
    """Return the checkpoint that `agent` writes for last.pth, with no further training."""
    saved = {}

    class Saver:
        def save_last(self, iteration, get_checkpoint):
            saved.update(get_checkpoint())

    agent._save_last(Saver())
    return saved


def count_values(value):
    """Count the leaves of a nested state by their contents, whatever their keys are."""
    if isinstance(value, dict):
        value = [entry for key, entry in value.items() if key not in ("config", "task_env")]
    if isinstance(value, (list, tuple)):
        return sum(map(count_values, value), Counter())
    if isinstance(value, torch.Tensor):
        return Counter([(tuple(value.shape), value.numpy().tobytes())])
    return Counter([value])


def list_key_paths(value, path=()):
    """Yield the path of every key, and follow only the first entry of a list."""
    if isinstance(value, list) and value:
        yield from list_key_paths(value[0], (*path, 0))
    for key in value if isinstance(value, dict) else ():
        if not (isinstance(value[key], dict) and not value[key]):  # Format 2 has empty sections.
            yield (*path, key)
        if key not in OPAQUE_KEYS:
            yield from list_key_paths(value[key], (*path, key))


def delete_key(checkpoint, path):
    """Return a copy without the key. It shares the tensors, which loading does not change."""
    checkpoint = tree_map(lambda leaf: leaf, checkpoint)
    del reduce(getitem, path[:-1], checkpoint)[path[-1]]
    return checkpoint


@pytest.mark.parametrize("fixture", FIXTURES)
def test_format_2_run_is_restored_with_every_stored_value(fixture):
    stored = install_run(fixture)
    restored = save_again(restore_agent())
    # The format and the log sizes are new, and the migration extends the layout's task settings.
    del stored["format_version"], stored["logs"], stored["environments"][0]["layout"][-1]
    for path in list(list_key_paths(stored)):
        if is_superseded(path) and not is_superseded(path[:-1]):
            del reduce(getitem, path[:-1], stored)[path[-1]]
    del stored["best_score"]  # It was estimated from those.
    if "population" not in stored:  # Only PBT keeps scores, and so their stage.
        stored["progress"].pop("fitness", None)
    assert list(count_values(stored) - count_values(restored)) == []


@pytest.mark.parametrize("fixture", FIXTURES)
@pytest.mark.parametrize("version", [2, FORMAT_VERSION])
def test_checkpoint_without_any_one_key_is_refused(fixture, version):
    checkpoint = install_run(fixture)
    agent = restore_agent()
    if version == FORMAT_VERSION:
        checkpoint = copy.deepcopy(save_again(agent))
        checkpoint.update(format_version=version, omitted_keys=[])
    accepted = []
    for path in list_key_paths(checkpoint):
        try:
            state = decode_checkpoint(delete_key(checkpoint, path))
            agent.set_full_state_weights(state)
            agent.init_tensors()
            accepted += [] if version == 2 and is_superseded(path) else [path]
        except UserError as error:
            # The migration renames a task's keys, so the message has a current name for those.
            is_renamed = version == 2 and "simulation" in path[:-1]
            assert is_renamed or path == ("format_version",) or path[-1] in str(error), path
    # A population's top-level network and optimizer repeat those of its leading member.
    repeated = ("model", "optimizer") if "population" in checkpoint else ()
    assert [path for path in accepted if path[0] not in repeated or len(path) == 1] == []


def test_resume_of_an_incomplete_checkpoint_names_the_key_and_keeps_the_file(capsys):
    checkpoint = install_run("format_2_pbt")
    del checkpoint["environments"][0]["learner"]["containment"]["_spoiled"]
    torch.save(checkpoint, "runs/a/nn/last.pth")
    expected = read_files()
    assert run_train_command(*RESUME, "max_iterations=11") == 2
    assert "last.pth is incomplete: it lacks the key '_spoiled'" in capsys.readouterr().err
    assert read_files() == expected
