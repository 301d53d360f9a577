import random

import numpy as np
import pytest
from torch.testing import assert_close

from ensemble_rl.config.evolution_settings import EvolutionSettings
from ensemble_rl.evolution.epo import select_offspring
from tests.support.agents import read_events, train_iterations
from tests.support.fixed_success_env import FixedSuccessEnv

# Follower 1 is the worst, and followers 2 and 0 are the best. The last entry is the leader's.
SUCCESSES = [6, 1, 9, 4, 0]
SETTINGS = EvolutionSettings(
    enabled=True,
    warm_up=0,
    interval=1,
    spread=None,
    elites=None,
    parents="random",
    crossover="average",
    mutation_std=0,
)


@pytest.mark.parametrize(
    ("name", "crossover", "weight"), [("EPO", "weighted", 9 / 15), ("CPO", "average", 0.5)]
)
def test_genetic_step_replaces_worst_follower_with_crossover(make_epo, name, crossover, weight):
    agent = make_epo(FixedSuccessEnv(SUCCESSES), name, parents="best", crossover=crossover)
    model = agent.model
    model.log_std.data.normal_(0, 0.1)
    expected = [model.latents.detach().clone(), model.log_std.detach().clone()]
    for parameter in expected:
        parameter[1] = weight * parameter[2] + (1 - weight) * parameter[0]

    metrics = train_iterations(agent)
    assert_close([model.latents.data, model.log_std.data], expected)
    moments = agent.optimizer.state[model.latents]["exp_avg_sq"]
    assert_close(moments[1], weight * moments[2] + (1 - weight) * moments[0], atol=0, rtol=1e-4)
    assert read_events(agent) == [
        {"iteration": 1, "frame": 160, "replaced": 1, "parents": [2, 0], "fitness": [6, 1, 9, 4]}
    ]
    assert metrics["policies/fitness/2"] == 9
    assert metrics["evolution/replacements"] == 1


def test_uniform_crossover_takes_each_coordinate_from_one_parent(make_epo):
    agent = make_epo(FixedSuccessEnv(SUCCESSES), parents="best", crossover="uniform")
    train_iterations(agent)
    first_parent, child, second_parent = agent.model.latents[:3]
    assert ((child == first_parent) ^ (child == second_parent)).all()
    assert 6 < (child == first_parent).sum() < 26


def test_weighted_crossover_shifts_negative_fitness_by_minimum(make_epo):
    agent = make_epo(FixedSuccessEnv([-4, -10, -1, -9, 0]), parents="best", crossover="weighted")
    train_iterations(agent)
    first_parent, child, second_parent = agent.model.latents.data[:3]
    assert_close(child, (6 * first_parent + 9 * second_parent) / 15)


def test_mutation_has_configured_std(make_epo):
    agent = make_epo(FixedSuccessEnv(SUCCESSES), latent_size=2000, parents="best", mutation_std=0.1)
    train_iterations(agent)
    first_parent, child, second_parent = agent.model.latents.data[:3]
    assert (child - (first_parent + second_parent) / 2).std() == pytest.approx(0.1, rel=0.06)


def test_select_offspring_samples_every_pair_of_elites():
    random.seed(0)
    scores = np.array([6.0, 1, 9, 4])
    offspring = [each for _ in range(25) for each in select_offspring(scores, SETTINGS)]
    assert [each.target_index for each in offspring] == [1] * 25
    assert {tuple(sorted(each.parents)) for each in offspring} == {(0, 2), (0, 3), (2, 3)}


def test_genetic_step_replaces_all_but_elites_and_never_selects_leader(make_epo):
    agent = make_epo(FixedSuccessEnv([6, 1, 9, 4, 99]), elites=2)
    train_iterations(agent)
    replacements = [(event["replaced"], sorted(event["parents"])) for event in read_events(agent)]
    assert replacements == [(3, [0, 2]), (1, [0, 2])]


@pytest.mark.parametrize(
    ("successes", "spread", "is_triggered"),
    [
        ([10, 9, 11.9, 10, 0], 0.3, False),
        ([10, 9, 12.1, 10, 0], 0.3, True),
        ([-10, -9, -11.9, -10, 0], 0.3, False),
        ([0, 0, 0, 0, 5], 0.3, False),
        ([10, 9.9, 10, 10, 0], None, True),
    ],
)
def test_genetic_step_requires_follower_range_above_fraction_of_median(
    make_epo, successes, spread, is_triggered
):
    agent = make_epo(FixedSuccessEnv(successes), spread=spread)
    assert "evolution/fitness_range" in train_iterations(agent)
    assert bool(read_events(agent)) == is_triggered


def test_genetic_step_follows_warm_up_and_interval(make_epo):
    agent = make_epo(FixedSuccessEnv(SUCCESSES), spread=None, warm_up=3, interval=4)
    train_iterations(agent, 12)
    assert [event["iteration"] for event in read_events(agent)] == [3, 7, 11]


def test_latents_continue_training_after_genetic_step(make_epo):
    agent = make_epo(FixedSuccessEnv(SUCCESSES), learning_rate=1e-3, interval=99)
    train_iterations(agent)
    latents = agent.model.latents.detach().clone()
    train_iterations(agent)
    assert len(read_events(agent)) == 1
    assert (agent.model.latents != latents).all()
