import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from ensemble_rl.algorithms.capo.batch import Gaussians, evaluate_policies
from ensemble_rl.algorithms.capo.distillation import compute_opinion_pool
from tests.support import capo_reference


def test_opinion_pool_is_normalized_geometric_mean_of_densities():
    means = torch.tensor([-1.0, 0.5, 2], dtype=torch.float64)
    stds = torch.tensor([0.5, 1, 2], dtype=torch.float64)
    pool = compute_opinion_pool(Gaussians(means.view(3, 1, 1), stds.log().view(3, 1, 1)))
    grid = torch.linspace(-12, 12, 20001, dtype=torch.float64)
    geometric_mean = Normal(means, stds).log_prob(grid[:, None]).mean(1).exp()
    density = Normal(pool.mean.item(), pool.log_std.exp().item()).log_prob(grid).exp()
    assert_close(density, geometric_mean / torch.trapezoid(geometric_mean, grid), atol=1e-6, rtol=0)


def compute_natural_parameters(policies):
    precision = (-2 * policies.log_std).exp().expand_as(policies.mean)
    return torch.stack((policies.mean * precision, -precision / 2), -1)


@settings(deadline=None, derandomize=True, database=None, max_examples=200)
@given(
    seed=st.integers(0, 2**31),
    expert_count=st.integers(1, 16),
    noise_std=st.floats(1e-3, 2),
    kl_coef=st.floats(1e-3, 100),
)
def test_opinion_pool_satisfies_theorem_2(seed, expert_count, noise_std, kl_coef):
    generator = torch.Generator().manual_seed(seed)

    def sample_normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    incumbent = Gaussians(sample_normal(1, 5, 3), sample_normal(1, 1, 3))
    gradient = sample_normal(5, 3, 2)
    experts = Gaussians(
        incumbent.mean + noise_std * sample_normal(expert_count, 5, 3),
        incumbent.log_std + noise_std * sample_normal(expert_count, 1, 3),
    )

    def compute_improvement_and_kl(policies):
        step = compute_natural_parameters(policies) - compute_natural_parameters(incumbent)
        kl = kl_divergence(
            Normal(incumbent.mean, incumbent.log_std.exp()),
            Normal(policies.mean, policies.log_std.exp()),
        )
        return (step * gradient).sum((1, 2, 3)), kl.sum(2).mean(1)

    improvements, kls = compute_improvement_and_kl(experts)
    pool_improvement, pool_kl = compute_improvement_and_kl(compute_opinion_pool(experts))
    tolerance = 1e-9 * (1 + improvements.abs().max() + kl_coef * kls.max() + kls.max())
    assert abs(pool_improvement - improvements.mean()) <= tolerance  # Part (a)
    assert pool_kl <= kls.mean() + tolerance  # Part (b), which implies (d)
    mean_objective = (improvements - kl_coef * kls).mean()
    assert pool_improvement - kl_coef * pool_kl >= mean_objective - tolerance  # Part (c)


def test_distill_approaches_pool_and_is_never_worse_than_average(make_capo):
    agent = make_capo(distillation_epochs=30)
    batch = capo_reference.collect_batch(agent)
    incumbent = agent.model.actor.get_flat_parameters()
    experts = incumbent + 0.2 * torch.randn(4, incumbent.shape[1])
    pool = compute_opinion_pool(evaluate_policies(agent.model.actor, experts, batch))

    def compute_distillation_kl(parameters):
        model = capo_reference.copy_with_actor(agent.model, parameters)
        student = capo_reference.compute_distribution(model, batch.inputs)
        kl = kl_divergence(Normal(pool.mean[0], pool.log_std[0].exp()), student)
        return kl.sum(1)[batch.sample_weight > 0].mean().item()

    average_kl = compute_distillation_kl(experts.mean(0))
    student, kl = agent.algorithm.distiller.distill(experts, batch, torch.tensor(0.01))
    assert kl.item() == pytest.approx(compute_distillation_kl(student[0]), rel=1e-3)
    assert kl < 0.5 * average_kl

    divergent_learning_rate = torch.tensor(30.0)
    student, kl = agent.algorithm.distiller.distill(experts, batch, divergent_learning_rate)
    assert kl.item() == pytest.approx(average_kl, rel=1e-3)
    assert torch.equal(student[0], experts.mean(0))
