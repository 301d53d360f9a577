"""Finite outliers are excluded and counted, and large valid values are not."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.rollout import nan_filter
from ensemble_rl.utils import distributed
from tests.support.agents import train_iterations
from tests.support.commands import wait_for_exit
from tests.support.noise_env import PrivilegedNoiseEnv
from tests.support.rank_workers import build_rank_agent, start_two_ranks

HORIZON = 16
FIELDS = {
    "observation": lambda transition: transition.observations[:, 0],
    "privileged": lambda transition: transition.observations[:, -1],
    "final": lambda transition: transition.info["final_observation"][:, 0],
    "reward": lambda transition: transition.rewards,
}


class EditedEnv(PrivilegedNoiseEnv):
    """Calls `edit(step, values)` on the [N] values of each of `fields`. The first step is 0.

    Its only episode ends are time-outs of environment 3 at every fourth step.
    """

    def __init__(self, fields, edit):
        super().__init__(12)
        self._fields = fields
        self._edit = edit

    def step(self, actions):
        step = len(self.transitions)
        transition = super().step(actions)
        transition.dones.copy_((torch.arange(12) == 3) & (step % 4 == 3))
        transition.info["time_outs"].copy_(transition.dones)
        transition.info["invalid"].fill_(False)
        for field in self._fields:
            self._edit(step, FIELDS[field](transition))
        return transition


def write_burst(value, steps, envs):
    def edit(step, values):
        if step in steps:
            values[envs] = value

    return edit


@pytest.fixture
def make_edited_agent(make_agent):
    def make(fields, edit, name="PPO", **options):
        critic = {"network": {"mlp": {"units": [8]}}, "mini_epochs": 1}
        options = {"horizon_length": HORIZON, "mini_epochs": 1, "lstm_units": 0, **options}
        return make_agent(name, EditedEnv(fields, edit), central_value_config=critic, **options)

    return make


def count_excluded_rows(agent, iteration_count):
    """Run only the rollouts, and return the number of rows that each one excludes."""
    return [agent.collect().excluded_row_count for _ in range(iteration_count)]


def get_weights(agent):
    return [network.state_dict() for network in agent.get_networks()]


@pytest.mark.parametrize(
    ("name", "field", "cause", "expected_rows"),
    [
        ("CPO", "observation", "an observation", [[6, 3], [7, 3], [8, 3]]),
        ("PBT", "privileged", "an observation", [[6, 3], [7, 3], [8, 3]]),
        ("SAPG", "final", "a final observation", [[7, 3]]),
        ("CAPO", "reward", "a reward", [[6, 3], [7, 3]]),
    ],
)
@pytest.mark.usefixtures("disable_tracing")
def test_outlier_in_first_rollout_is_counted_and_its_size_has_no_effect(
    make_edited_agent, capsys, name, field, cause, expected_rows
):
    weights = []
    for value in (1e4, 1e6, 9e9):
        edit = write_burst(value, steps=(6, 7), envs=3)
        agent = make_edited_agent([field], edit, name, lstm_units=0 if name == "CAPO" else 8)
        metrics = train_iterations(agent)
        assert (~agent.rollout.valid).nonzero().tolist() == expected_rows
        assert metrics["faults/rows_left_out"] == len(expected_rows)
        assert metrics["faults/episodes"] == (2 if [8, 3] in expected_rows else 1)
        assert f"or more in {cause} at iteration 1" in capsys.readouterr().err
        weights.append(get_weights(agent))
    assert_close(weights[1:], weights[:1] * 2, atol=0, rtol=0)
    # The columns have a variance of 4, and each of the 16 shaped rewards is at most 1.
    for key, tensor in weights[0][0].items():
        if key.endswith("variance"):
            assert tensor.max() < 16


@pytest.mark.parametrize("field", ["observation", "reward"])
@pytest.mark.parametrize(
    ("value", "steps"),
    [(-1e4, range(17, 29)), (1e6, range(29, 35)), (9e9, range(20, 55))],
    ids=["within a rollout", "across two rollouts", "longer than a rollout"],
)
def test_burst_in_every_environment_is_excluded(make_edited_agent, field, value, steps):
    agent = make_edited_agent([field], write_burst(value, steps, slice(None)))
    train_iterations(agent, 5)
    assert agent.model.running_mean_std.variance.max() < 5
    assert agent.model.value_mean_std.variance < 100
    assert agent.rollout.valid.all()


def test_outlier_without_input_normalization_skips_no_step(make_edited_agent):
    edit = write_burst(9e9, steps=(5, 15), envs=0)
    agent = make_edited_agent(["observation"], edit, "CPO", normalize_input=False, lstm_units=8)
    for expected_row_count in (3, 1):
        metrics = train_iterations(agent)
        assert metrics["faults/rows_left_out"] == expected_row_count
        assert metrics["faults/skipped_steps"] == 0


def activate_contact(step, values):
    values *= 1e-6
    if step > 2 * HORIZON and step % 5 == 0:
        values[step % 12] = 5000


def add_sparse_bonus(step, values):
    values.zero_()
    values[2] = 1000 * (step == 40)


def scale_up(step, values):
    values *= 1e6


def shift_permanently(step, values):
    values += 1e6 * (step >= HORIZON + 5)


@pytest.mark.parametrize(
    ("fields", "edit"),
    [
        (["observation", "final"], activate_contact),
        (["reward"], add_sparse_bonus),
        (list(FIELDS), scale_up),
        (list(FIELDS), shift_permanently),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_large_valid_values_train_as_without_filter(make_edited_agent, monkeypatch, fields, edit):
    agent = make_edited_agent(fields, edit)
    train_iterations(agent, 3)
    monkeypatch.setattr(nan_filter, "MIN_OUTLIER_MAGNITUDE", torch.inf)
    unfiltered = make_edited_agent(fields, edit)
    train_iterations(unfiltered, 3)
    assert_close(get_weights(agent), get_weights(unfiltered), atol=0, rtol=0)


def test_sparse_column_has_the_scale_of_the_largest_column(make_edited_agent):
    def edit(step, values):
        if values.storage_offset():  # The privileged column.
            values.zero_()
            values[0] = 1e6 * (step == 20)
        else:
            values *= 1e6

    agent = make_edited_agent(["observation", "privileged"], edit)
    assert count_excluded_rows(agent, 2) == [0, 0]


def test_outlier_is_detected_relative_to_a_large_scale(make_edited_agent):
    def edit(step, values):
        values *= 1e6
        if step == 5:
            values[0] = 9e9

    assert count_excluded_rows(make_edited_agent(["observation"], edit), 2) == [2, 0]


@pytest.mark.parametrize(
    ("fields", "value", "steps", "expected_row_counts"),
    [
        (["reward"], 1e6, range(5, 999, 2 * HORIZON), [1, 0] * 4 + [0] * 4),
        (["observation"], 1e5, range(5, 999, HORIZON), [2] * 5 + [0] * 7),
        (["observation", "reward"], 9e9, range(5, 999, HORIZON), [2] * 12),
        (["observation"], 1e5, range(999), [HORIZON] * 12),
    ],
    ids=["sparse bonus", "frequent peak", "too large", "one stuck environment"],
)
def test_recurring_values_become_valid_within_bounds(
    make_edited_agent, fields, value, steps, expected_row_counts
):
    agent = make_edited_agent(fields, write_burst(value, steps, envs=0))
    assert count_excluded_rows(agent, 12) == expected_row_counts


def test_env_state_dict_restores_recurrence(make_edited_agent):
    edit = write_burst(1e6, range(5, 999, HORIZON), envs=0)
    agent, restored = (make_edited_agent(["reward"], edit) for _ in range(2))
    count_excluded_rows(agent, 3)
    restored.nan_filter.load_env_state_dict(agent.nan_filter.env_state_dict())
    assert count_excluded_rows(restored, 2) == [1, 0]


def train_with_outlier_on_rank_1():
    distributed.init_process_group("cpu")
    rank = distributed.get_rank()
    agent = build_rank_agent("CPO", torch.arange(24)[rank::2], privileged=2)
    agent.env = EditedEnv(["observation", "reward"], write_burst(1e6, [2] * rank, envs=0))
    agent.init_tensors()
    row_count = train_iterations(agent)["faults/rows_left_out"]
    torch.save((row_count, agent.model.state_dict()), f"rank{rank}.pth")


def test_outlier_on_one_rank_is_reported_by_both_and_excluded_from_shared_statistics():
    processes = start_two_ranks(train_with_outlier_on_rank_1)
    assert [wait_for_exit(process) for process in processes] == [0, 0]
    first, second = (torch.load(f"rank{rank}.pth", weights_only=True) for rank in range(2))
    assert_close(first, second, atol=0, rtol=0)
    row_count, weights = first
    assert row_count == 2
    assert weights["running_mean_std.count"] == 24 * 8 - 2
    assert weights["running_mean_std.variance"].max() < 6
    assert "or more in another rank's environments" in Path("rank0.txt").read_text()
