import copy
from math import inf

import pytest
import torch

from ensemble_rl.algorithms.capo.trust_region import line_search, train_trpo_experts
from tests.support import capo_reference
from tests.support.agents import update_algorithm

pytestmark = pytest.mark.usefixtures("disable_tracing")

MAX_KL = 0.02


def test_line_search_takes_largest_step_within_kl_limit(make_capo):
    agent = make_capo()
    model = agent.model
    batch = capo_reference.collect_batch(agent)
    incumbent = model.actor.get_flat_parameters()
    steps = torch.tensor([[1e-3], [0.3], [1e4]]) * torch.randn_like(incumbent)
    parameters, fractions = line_search(model.actor, incumbent, incumbent + steps, batch, MAX_KL)

    def compute_kl(candidate):
        candidate_model = capo_reference.copy_with_actor(model, candidate)
        return capo_reference.compute_mean_kl(model, candidate_model, batch)

    assert fractions[0] == 1
    assert compute_kl(parameters[1]) <= MAX_KL < compute_kl(2 * parameters[1] - incumbent[0])
    assert fractions[2] == 0
    assert torch.equal(parameters[2], incumbent[0])


@pytest.mark.parametrize(
    ("name", "min_kl", "max_kl"),
    [("CAPO", 0.003, MAX_KL), ("TRPO", 0.003, MAX_KL), ("CAPOAvg", 2 * MAX_KL, inf)],
)
def test_update_kl_is_bounded_only_with_line_search(make_capo, name, min_kl, max_kl):
    agent = make_capo(name, learning_rate=0.1, mini_epochs=6, target_kl=None, e_clip=0.9)
    batch = capo_reference.collect_batch(agent)
    incumbent = copy.deepcopy(agent.model)
    logged_kl = update_algorithm(agent)["consensus/kl"].item()
    expected = capo_reference.compute_mean_kl(incumbent, agent.model, batch)
    assert logged_kl == pytest.approx(expected, rel=1e-3)
    assert min_kl < logged_kl <= max_kl


def test_trpo_steps_along_natural_gradient_to_trust_region_boundary(make_capo):
    trpo_config = {"fisher_fraction": 1, "iterations": 100, "damping": 0.01}
    agent = make_capo("TRPO", trpo=trpo_config, max_kl=1e-3)
    batch = capo_reference.collect_batch(agent)
    gradient, fisher_matrix = capo_reference.compute_dense_gradient_and_fisher(
        agent.model, batch, damping=0.01
    )
    direction = torch.linalg.solve(fisher_matrix, gradient)
    expected_step = direction * (2 * 1e-3 / (direction @ gradient)).sqrt()

    incumbent = agent.model.actor.get_flat_parameters()
    update_algorithm(agent)
    step = (agent.model.actor.get_flat_parameters() - incumbent)[0]
    assert (step - expected_step).norm() < 1e-2 * expected_step.norm()


def test_trpo_experts_differ_and_improve_within_trust_region(make_capo):
    agent = make_capo(base_optimizer="trpo", max_kl=MAX_KL)
    model = agent.model
    batch = capo_reference.collect_batch(agent)
    incumbent = model.actor.get_flat_parameters()
    experts = train_trpo_experts(model.actor, incumbent, 4, batch, agent.settings)

    assert torch.pdist(experts).min() > 1e-3
    incumbent_surrogate = capo_reference.compute_surrogate(model, batch, clip=inf)
    for parameters in experts:
        expert = capo_reference.copy_with_actor(model, parameters)
        assert capo_reference.compute_mean_kl(model, expert, batch) <= MAX_KL
        assert capo_reference.compute_surrogate(expert, batch, clip=inf) > incumbent_surrogate
