import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.algorithms.capo import fisher
from ensemble_rl.config.capo_settings import SolverSettings
from ensemble_rl.models import chunking
from tests.support import capo_reference
from tests.support.agents import train_iterations

DAMPING = 0.01


@pytest.mark.parametrize("rows_per_chunk", [4096, 40])
def test_natural_gradient_matches_dense_solve_and_waste_is_orthogonal_to_gradient(
    make_capo, monkeypatch, rows_per_chunk
):
    monkeypatch.setitem(chunking._ROWS_PER_CHUNK, "cpu", rows_per_chunk)
    agent = make_capo()
    batch = capo_reference.collect_batch(agent)
    expected_gradient, fisher_matrix = capo_reference.compute_dense_gradient_and_fisher(
        agent.model, batch, DAMPING
    )
    actor = agent.model.actor
    incumbent = actor.get_flat_parameters()
    gradient = fisher.compute_policy_gradient(actor, incumbent, batch, entropy_coef=0.0)
    assert_close(gradient[0].double(), expected_gradient, atol=1e-5, rtol=0)

    product = fisher.build_fisher_product(actor, incumbent, batch, DAMPING)
    direction = fisher.compute_unit_natural_gradient(product, gradient, iterations=100)
    expected = torch.linalg.solve(fisher_matrix, expected_gradient)
    expected_direction = expected / (expected @ expected_gradient).sqrt()
    assert (direction[0] - expected_direction).norm() < 1e-3 * expected_direction.norm()

    updates = torch.randn(3, len(expected_gradient))
    _, waste = fisher.decompose_updates(product, direction, updates)
    max_projection = (updates.double() @ expected_gradient).abs().max()
    assert (waste.double() @ expected_gradient).abs().max() < 1e-3 * max_projection


def test_conjugate_gradient_solves_each_row():
    matrix = torch.tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
    expected = torch.tensor([[1.0, -2, 3], [0, 5, 1]])
    solution = fisher.solve_conjugate_gradient(lambda rows: rows @ matrix, expected @ matrix, 3)
    assert_close(solution, expected)


def test_fisher_metrics_match_constructed_updates(make_capo):
    agent = make_capo()
    batch = capo_reference.collect_batch(agent)
    gradient, damped_matrix = capo_reference.compute_dense_gradient_and_fisher(
        agent.model, batch, DAMPING
    )
    # A basis that starts with the natural gradient, and is orthonormal under the undamped Fisher.
    natural_gradient = torch.linalg.solve(damped_matrix, gradient)
    vectors = torch.vstack((natural_gradient, torch.randn(3, len(gradient)).double()))
    gram_matrix = vectors @ (damped_matrix - DAMPING * torch.eye(len(gradient))) @ vectors.t()
    basis = torch.linalg.solve(torch.linalg.cholesky(gram_matrix), vectors)
    # The signals are 3 and 1. The waste has a common component of 2, and separate ones of 1.
    updates = (torch.tensor([[3, 2, 1, 0], [1, 2, 0, 1]]).double() @ basis).float()
    actor = agent.model.actor
    incumbent = actor.get_flat_parameters()
    experts = incumbent + updates

    metrics = fisher.compute_fisher_metrics(
        actor, incumbent, experts, experts.mean(0)[None], batch, SolverSettings(DAMPING, 100)
    )
    expected = {
        "fisher/signal": 2,
        "fisher/waste": 2.25,
        "fisher/alignment": 4 / 8.5,
        "fisher/cosine": 2 / 8.5**0.5,
        "fisher/experts_signal": 2.5,
        "fisher/experts_waste": 2.5,
        "fisher/experts_alignment": (9 / 14 + 1 / 6) / 2,
        "fisher/experts_cosine": (3 / 14**0.5 + 1 / 6**0.5) / 2,
        "fisher/waste_ratio": 0.9,
        "fisher/signal_correlation": 3 / 5,
        "fisher/waste_correlation": 4 / 5,
        "fisher/total_correlation": 7 / 10,
    }
    actual = {tag: value.item() for tag, value in metrics.items()}
    assert actual == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("damping", [0.01, 1.0])
def test_signal_and_waste_sum_to_kl_of_small_update(make_capo, damping):
    agent = make_capo()
    model = agent.model
    batch = capo_reference.collect_batch(agent)
    incumbent = model.actor.get_flat_parameters()
    updated = incumbent + 0.003 * torch.randn_like(incumbent)
    metrics = fisher.compute_fisher_metrics(
        model.actor, incumbent, updated, updated, batch, SolverSettings(damping, 9)
    )
    updated_model = capo_reference.copy_with_actor(model, updated[0])
    kl = capo_reference.compute_mean_kl(model, updated_model, batch)
    assert float(metrics["fisher/signal"] + metrics["fisher/waste"]) == pytest.approx(kl, rel=0.03)


@pytest.mark.usefixtures("disable_tracing")
def test_fisher_metrics_require_interval(make_capo):
    assert "fisher/waste" not in train_iterations(make_capo())
    agent = make_capo(fisher={"interval": 2, "iterations": 3})
    assert ["fisher/waste" in train_iterations(agent) for _ in range(2)] == [False, True]
