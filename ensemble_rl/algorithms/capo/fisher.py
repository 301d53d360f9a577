"""The incumbent's Fisher metric: the natural gradient, signal and waste (CAPO's section 2.2)."""

from __future__ import annotations

from functools import partial
from typing import Callable

import torch
from torch import Tensor

from ensemble_rl.algorithms.capo.batch import FlatBatch, Gaussians, compute_gaussians
from ensemble_rl.config.capo_settings import SolverSettings
from ensemble_rl.models import gaussian
from ensemble_rl.models.chunking import split_into_chunks
from ensemble_rl.models.stacked import StackedMlp
from ensemble_rl.utils.distributed import all_reduce_sum

_EPSILON = 1e-30

FisherProduct = Callable[[Tensor], Tensor]
"""Maps vectors v [K, P] to (F + damping) v."""


def compute_policy_gradient(
    actor: StackedMlp, incumbent: Tensor, batch: FlatBatch, entropy_coef: float
) -> Tensor:
    """Return the gradient [1, P] of the unclipped surrogate at the incumbent."""

    def compute_objective(parameters: Tensor, chunk: slice) -> Tensor:
        policy = compute_gaussians(actor, parameters, batch.inputs[chunk])
        log_prob = gaussian.compute_log_prob(batch.actions[chunk], *policy)
        entropy = gaussian.compute_entropy(policy.log_std)
        objective = log_prob * batch.advantage[chunk] + entropy_coef * entropy
        return (objective * batch.sample_weight[chunk]).sum()

    chunks = split_into_chunks(len(batch.sample_weight), 1, incumbent.device)
    gradients = [torch.func.grad(compute_objective)(incumbent, chunk) for chunk in chunks]
    return all_reduce_sum(torch.stack(gradients).sum(0))


def build_fisher_product(
    actor: StackedMlp,
    incumbent: Tensor,
    batch: FlatBatch,
    damping: float,
    rows: Tensor | None = None,
) -> FisherProduct:
    """Build the Fisher-vector product. With `rows` [K, B], each F is estimated on its own rows.

    For Gaussians F = J' M J, where M is 1 / sigma^2 for each mean and 2 for each log sigma.
    """
    if rows is None:
        rows = torch.arange(len(batch.sample_weight), device=incumbent.device)[None]
    row_weights = batch.sample_weight[rows]
    row_weights = row_weights / all_reduce_sum(row_weights.sum(1, keepdim=True)).clamp(min=_EPSILON)
    precision = (-2 * batch.old_log_std).exp()

    def multiply(vectors: Tensor) -> Tensor:
        parameters = incumbent.expand_as(vectors).contiguous()
        total = torch.zeros_like(vectors)
        for chunk in split_into_chunks(rows.shape[1], len(vectors), vectors.device):
            policy = partial(compute_gaussians, actor, inputs=batch.inputs[rows[:, chunk]])
            weights = row_weights[:, chunk, None]
            tangent = torch.func.jvp(policy, (parameters,), (vectors,))[1]
            compute_vjp = torch.func.vjp(policy, parameters)[1]
            cotangent = Gaussians(
                tangent.mean * precision * weights,
                2 * tangent.log_std * weights.sum(1, keepdim=True),
            )
            total = total + compute_vjp(cotangent)[0]
        return all_reduce_sum(total) + damping * vectors

    return multiply


def solve_conjugate_gradient(product: FisherProduct, targets: Tensor, iterations: int) -> Tensor:
    """Solve product(x) = b for each row b of `targets` [K, P]."""
    solution = torch.zeros_like(targets)
    residual = targets
    direction = targets
    squared_norm = _dot(residual, residual)
    for _ in range(iterations):
        projected = product(direction)
        step = squared_norm / _dot(direction, projected).clamp(min=_EPSILON)
        solution = solution + step * direction
        residual = residual - step * projected
        previous_squared_norm = squared_norm
        squared_norm = _dot(residual, residual)
        direction = residual + squared_norm / previous_squared_norm.clamp(min=_EPSILON) * direction
    return solution


def compute_unit_natural_gradient(
    product: FisherProduct, gradient: Tensor, iterations: int
) -> Tensor:
    """Return F^-1 g for each row of `gradient` [K, P], with unit Fisher norm."""
    return _normalize(product, solve_conjugate_gradient(product, gradient, iterations))


def decompose_updates(
    product: FisherProduct, direction: Tensor, updates: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute Eq. 3: `updates` [K, P] = signal [K, 1] * unit `direction` + orthogonal waste."""
    signal = _dot(updates, product(direction))
    return signal, updates - signal * direction


def compute_fisher_metrics(
    actor: StackedMlp,
    incumbent: Tensor,
    experts: Tensor,
    consensus: Tensor,
    batch: FlatBatch,
    solver: SolverSettings,
) -> dict[str, Tensor]:
    """Return the `fisher/*` metrics of the updates to `experts` [K, P] and `consensus` [1, P]."""
    # Damping only stabilizes the solver. A damped norm would count the movement of every
    # parameter, even where the policy does not change.
    damped_product = build_fisher_product(actor, incumbent, batch, solver.damping)
    product = build_fisher_product(actor, incumbent, batch, 0.0)
    gradient = compute_policy_gradient(actor, incumbent, batch, 0.0)
    natural_gradient = solve_conjugate_gradient(damped_product, gradient, solver.iterations)
    updates = torch.cat((experts, consensus)) - incumbent
    signal, waste = decompose_updates(product, _normalize(product, natural_gradient), updates)

    # Gram matrices [K + 1, K + 1]. Half of a diagonal entry is a KL divergence.
    signal_gram = signal @ signal.t()
    waste_gram = waste @ product(waste).t()
    total_gram = signal_gram + waste_gram
    squared_norms = total_gram.diagonal().clamp(min=_EPSILON)
    by_update = {
        "signal": signal_gram.diagonal() / 2,
        "waste": waste_gram.diagonal() / 2,
        "alignment": signal_gram.diagonal() / squared_norms,
        "cosine": signal[:, 0] / squared_norms.sqrt(),
    }
    metrics = {name: values[-1] for name, values in by_update.items()}
    metrics.update({f"experts_{name}": values[:-1].mean() for name, values in by_update.items()})
    metrics["waste_ratio"] = metrics["waste"] / metrics["experts_waste"].clamp(min=_EPSILON)
    if len(experts) > 1:
        for name, gram in (("signal", signal_gram), ("waste", waste_gram), ("total", total_gram)):
            metrics[f"{name}_correlation"] = _compute_correlation(gram[:-1, :-1])
    return {f"fisher/{name}": value for name, value in metrics.items()}


def _compute_correlation(gram: Tensor) -> Tensor:
    """Divide the mean off-diagonal entry of a Gram matrix by its mean diagonal entry."""
    trace = gram.trace()
    return (gram.sum() - trace) / ((len(gram) - 1) * trace).clamp(min=_EPSILON)


def _normalize(product: FisherProduct, directions: Tensor) -> Tensor:
    return directions / _dot(directions, product(directions)).clamp(min=_EPSILON).sqrt()


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)
