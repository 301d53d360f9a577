"""Two ranks agree with each other, and with one rank that has all their environments."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.support import rank_workers
from tests.support.commands import read_logged_scalars, wait_for_exit
from tests.support.training_checks import (
    assert_trained,
    count_skipped_updates,
    get_adam_step_counts,
)

pytestmark = pytest.mark.xdist_group("ranks")

# These metrics use a random sample, or divide two differences that are both 0 here.
UNSTABLE_TAGS = ("kl_to_leader", "nearest_is_leader", "correlation", "waste_ratio")


@pytest.fixture(scope="module")
def ranks_directory(tmp_path_factory):
    """The working directory of two ranks that have run `train_every_agent`."""
    directory = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        processes = rank_workers.start_two_ranks(rank_workers.train_every_agent)
        statuses = [wait_for_exit(process) for process in processes]
        assert statuses == [0, 0], Path("rank0.txt").read_text() + Path("rank1.txt").read_text()
    return directory


@pytest.fixture(scope="module")
def rank_states(ranks_directory):
    paths = [ranks_directory / f"rank{rank}.pth" for rank in range(2)]
    return [torch.load(path, weights_only=False) for path in paths]


def flatten_numbers(value, path=""):
    """Return every number and tensor of a nested state as a tensor, by its path."""
    if value is None or isinstance(value, str):
        return {}
    if not isinstance(value, (dict, list, tuple)):
        return {path: torch.as_tensor(value).double()}
    tensors = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        tensors.update(flatten_numbers(child, f"{path}/{key}"))
    return tensors


@pytest.mark.parametrize("name", rank_workers.AGENT_ARGUMENTS)
def test_ranks_with_different_observations_end_with_identical_state(
    ranks_directory, rank_states, name, monkeypatch
):
    first, second = (dict(states[name]) for states in rank_states)
    assert not torch.equal(first.pop("first_observation"), second.pop("first_observation"))
    assert_close(flatten_numbers(first), flatten_numbers(second), atol=0, rtol=0, equal_nan=True)
    assert first["frame"] == 6 * 8 * 24
    if name in ("EPO", "PBT"):
        assert first["progress"]["evolution"]["event_count"] > 0

    # A rank has 12 environments, and a minibatch has the samples of 6. SAPG adds 3 environments
    # for the leader, and CPO another 9 for the followers.
    minibatch_count = 4 if name == "CPO" else 2
    monkeypatch.chdir(ranks_directory)
    if name == "PBT":  # It mutates mini_epochs, whose minimum is 1.
        assert min(get_adam_step_counts(first)) >= 6 * minibatch_count
        assert count_skipped_updates(read_logged_scalars(name)) == 0
    else:
        assert_trained(name, 6 * 2 * minibatch_count)


@pytest.mark.parametrize(("name", "privileged"), rank_workers.FULL_BATCH_CASES)
def test_two_rank_update_equals_one_rank_update_on_joined_batch(rank_states, name, privileged):
    actual = dict(rank_states[1][name, privileged])
    expected = rank_workers.train_on_full_batches(name, torch.arange(24), privileged)
    for state in (actual, expected):
        del state["first_observation"], state["progress"]["diagnostics"]
        state["scalars"] = {
            tag: value for tag, value in state["scalars"].items() if not tag.endswith(UNSTABLE_TAGS)
        }
    assert_close(
        flatten_numbers(actual), flatten_numbers(expected), atol=3e-5, rtol=2e-3, equal_nan=True
    )
