import random

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.config.evolution_settings import PopulationSettings
from ensemble_rl.evolution.pbt import mutate_hyperparameters, select_replacements
from tests.support.agents import read_events, train_iterations
from tests.support.fixed_success_env import FixedSuccessEnv

SETTINGS = PopulationSettings(
    interval_frames=64,
    initial_delay_frames=0,
    grace_frames=0,
    worst_fraction=0.25,
    best_fraction=0.25,
    gap_in_deviations=0.5,
    gap_fraction=0.05,
    mutation_rate=1.0,
    mutation_factor=[1.1, 1.5],
    mutated=["learning_rate", "mini_epochs", "e_clip"],
)


@pytest.fixture
def make_pbt(make_agent):
    """Return a function that builds 4 members with 32 frames per iteration each.

    Member 1 is the best, and member 2 the worst. Keywords are keys of `population`.
    """

    def make(**population_config):
        return make_agent(
            "PBT",
            FixedSuccessEnv([5, 9, 1, 6]),
            num_policies=4,
            lr_schedule="constant",
            fitness={"episodes": 8},
            population={**vars(SETTINGS), **population_config},
        )

    return make


def test_pbt_copies_best_member_to_worst_and_applies_mutated_hyperparameters(make_pbt):
    agent = make_pbt()
    source = agent.algorithms[1]
    target = agent.algorithms[2]
    assert len({member.settings.learning_rate for member in agent.algorithms}) == 4
    previous_rates = np.array([source.settings.learning_rate, target.settings.learning_rate])
    train_iterations(agent)
    assert not read_events(agent)

    assert train_iterations(agent)["population/leader"] == 1
    (event,) = read_events(agent)
    assert event["replaced"] == 2
    assert event["parents"] == [1]
    assert event["took_weights"]
    assert_close(target.model.state_dict(), source.model.state_dict(), atol=0, rtol=0)
    adam_state = target.optimizer.state_dict()["state"]
    assert_close(adam_state, source.optimizer.state_dict()["state"], atol=0, rtol=0)

    learning_rate = event["settings"]["learning_rate"]
    factors = np.maximum(learning_rate / previous_rates, previous_rates / learning_rate)
    assert ((factors >= 1.1) & (factors <= 1.5)).any()
    assert float(target.optimizer.param_groups[0]["lr"]) == pytest.approx(learning_rate)

    step_count = int(adam_state[0]["step"])
    train_iterations(agent)
    target_state = target.optimizer.state[target.model.log_std]
    source_state = source.optimizer.state[source.model.log_std]
    assert target_state["step"] == step_count + 2 * event["settings"]["mini_epochs"]
    assert not torch.equal(target_state["exp_avg"], source_state["exp_avg"])
    assert agent.rollout.resets[0, target.actor.envs].all()


def test_pbt_follows_initial_delay_interval_and_grace_period(make_pbt):
    agent = make_pbt(initial_delay_frames=96, grace_frames=100)
    train_iterations(agent, 12)
    assert [event["iteration"] for event in read_events(agent)] == [3, 7, 11]


@pytest.mark.parametrize(
    ("scores", "first_peak_score", "expected"),
    [
        pytest.param([1, 5, 6, 9], 1, [(0, 3, True)], id="large_gap"),
        pytest.param([1, 5, 6, 9], 9, [], id="peak_reached_best"),
        pytest.param([100, 101, 102, 104], 100, [(0, 3, False)], id="gap_below_5_percent"),
        pytest.param([0, 0, 0, 0], 0, [], id="equal_scores"),
    ],
)
def test_select_replacements_pairs_worst_with_best(scores, first_peak_score, expected):
    peak_scores = np.array([first_peak_score, *scores[1:]], float)
    replacements = select_replacements(np.array(scores, float), peak_scores, [], SETTINGS)
    actual = [(each.target_index, each.source_index, each.copies_weights) for each in replacements]
    assert actual == expected


def test_mutate_hyperparameters_samples_dexpbt_ranges():
    random.seed(0)
    initial = {"critic_coef": 4, "gamma": 0.99, "e_clip": 0.25, "mini_epochs": 8}
    samples = [mutate_hyperparameters(initial, SETTINGS) for _ in range(500)]
    values = {name: np.array([sample[name] for sample in samples]) for name in initial}
    for ratios, expected_range in (
        (values["critic_coef"] / 4, [1.1, 1.5]),
        ((1 - values["gamma"]) / 0.01, [1.1, 1.2]),
    ):
        factors = np.maximum(ratios, 1 / ratios)
        assert [factors.min(), factors.max()] == pytest.approx(expected_range, abs=0.01)
        assert 0.4 < (ratios > 1).mean() < 0.6
    assert values["e_clip"].max() == 0.3
    assert set(values["mini_epochs"]) == {7, 8}
