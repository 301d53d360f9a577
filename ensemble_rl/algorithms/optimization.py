"""Minibatch gradient descent on per-sample losses, with no host synchronization."""

from __future__ import annotations

from functools import partial
from typing import Callable, Dict, Iterator, Sequence, Tuple, Union

import torch
from torch import Tensor
from torch.optim import Optimizer

from ensemble_rl.models.chunking import split_evenly, split_into_chunks
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import StateDict

SKIPPED_STEPS_TAG = "faults/skipped_steps"
"""The fraction of optimizer steps whose gradient was not finite."""
SKIPPED_CRITIC_STEPS_TAG = f"{SKIPPED_STEPS_TAG}_of_critic"

Metrics = Dict[str, Union[Tensor, float]]
"""Scalars by TensorBoard tag."""
SampleMetrics = Dict[str, Tuple[Tensor, Tensor]]
"""By TensorBoard tag: values [L, S], and the mask [L, S] of the samples to average."""
LossFunction = Callable[[Tensor], Tuple[Tensor, SampleMetrics]]
"""Maps the indices [S] of sequences to the loss of each sample [L, S], and to metrics."""
MetricSums = Dict[Tuple[str, ...], Tensor]
"""By the m tags that were added together: their sums and their counts, as [2, m]."""
Differentiator = Callable[[Tensor, Tensor], Tuple[Dict[int, Tensor], MetricSums]]
"""`differentiate_loss`, as a function of the indices and the weights."""


class MetricAccumulator:
    """Accumulates masked means on the device."""

    def __init__(self, sums: MetricSums | None = None) -> None:
        self.sums = sums or {}

    @torch.no_grad()
    def add(self, metrics: SampleMetrics, is_included: Tensor | bool = True) -> None:
        values, masks = (
            torch.stack(torch.broadcast_tensors(*tensors)) for tensors in zip(*metrics.values())
        )
        masks = masks.float() * is_included
        weighted = torch.stack((values * masks, masks))
        self._add_sums(tuple(metrics), weighted.view(2, len(metrics), -1).sum(2))

    def merge(self, other: MetricAccumulator) -> None:
        for tags, sums in other.sums.items():
            self._add_sums(tags, sums)

    def compute_means(self) -> dict[str, Tensor]:
        """Return the mean of each metric over all ranks."""
        totals, counts = distributed.all_reduce_sum(torch.cat(list(self.sums.values()), 1))
        return dict(zip(sum(self.sums, ()), totals / counts.clamp(min=1)))

    def _add_sums(self, tags: tuple[str, ...], sums: Tensor) -> None:
        self.sums[tags] = self.sums[tags] + sums if tags in self.sums else sums


def shuffle_minibatches(valid: Tensor, minibatch_size: int) -> Iterator[Tensor]:
    """Yield shuffled indices of the sequences of `valid` [L, S], in floor(L S / size) parts."""
    sequence_count = valid.shape[1]
    order = torch.randperm(sequence_count, device=valid.device)
    minibatch_count = max(1, min(sequence_count, valid.numel() // minibatch_size))
    return (order[part] for part in split_evenly(sequence_count, minibatch_count))


def step_optimizer(
    optimizer: Optimizer,
    loss_function: LossFunction,
    indices: Tensor,
    valid: Tensor,
    max_grad_norm: float | None,
) -> MetricAccumulator:
    """Take one step on the mean loss of the valid samples in all ranks' minibatches.

    Gathering, both passes, clipping, Adam and the metrics have static shapes, read nothing on the
    host, and change only tensors. So `StaticStep` can compile them and replay them as a CUDA graph.

    Args:
        indices: [s], the minibatch's sequences.
        valid: [L, S], the mask of all sequences.
    """
    differentiate = partial(differentiate_loss, optimizer.param_groups[0]["params"], loss_function)
    mask = valid.index_select(1, indices)
    return apply_step(optimizer, differentiate, indices, mask, max_grad_norm)


def differentiate_loss(
    parameters: Sequence[Tensor], loss_function: LossFunction, indices: Tensor, weights: Tensor
) -> tuple[dict[int, Tensor], MetricSums]:
    """Return the gradients of the loss weighted by `weights` [L, s], by index in `parameters`."""
    losses, sample_metrics = loss_function(indices)
    trained = {index: each for index, each in enumerate(parameters) if each.requires_grad}
    # On the calling thread, so that a signal handler can run while the backward pass compiles.
    with torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.grad(losses, [*trained.values()], weights, allow_unused=True)
    metrics = MetricAccumulator()
    metrics.add(sample_metrics, weights > 0)
    return {
        index: gradient.contiguous()  # Fused Adam requires the parameter's layout.
        for index, gradient in zip(trained, gradients)
        if gradient is not None
    }, metrics.sums


def apply_step(
    optimizer: Optimizer,
    differentiate: Differentiator,
    indices: Tensor,
    mask: Tensor,
    max_grad_norm: float | None,
) -> MetricAccumulator:
    """Take one step on the samples of the sequences `indices` [s] where `mask` [L, s] is set."""
    weights = mask.float()
    weights /= distributed.all_reduce_sum(weights.sum()).clamp(min=1)
    optimizer.zero_grad()
    metrics = MetricAccumulator()
    total: dict[int, Tensor] = {}
    for chunk in split_into_chunks(len(indices), len(mask), mask.device):
        gradients, sums = differentiate(indices[chunk], weights[:, chunk])
        metrics.merge(MetricAccumulator(sums))
        if total:
            torch._foreach_add_([*total.values()], [*gradients.values()])
        else:
            total = _separate_storages(gradients)
    for index, gradient in total.items():
        optimizer.param_groups[0]["params"][index].grad = gradient
    is_skipped = _apply_gradients(optimizer, max_grad_norm)
    metrics.add({SKIPPED_STEPS_TAG: (is_skipped, torch.ones_like(is_skipped))})
    return metrics


def load_optimizer_state(optimizer: Optimizer, state: StateDict) -> Tensor:
    """Load Adam's moments, and keep its hyperparameters. Returns the stored learning rate."""
    learning_rate = optimizer.param_groups[0]["lr"]
    # A copy, or two optimizers that load one state would share their moments.
    moments = {
        index: {key: entry[key].clone() for key in ("step", "exp_avg", "exp_avg_sq")}
        for index, entry in state["state"].items()
    }
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    optimizer.param_groups[0]["lr"] = learning_rate  # Loading copies the schedule's tensor.
    return torch.as_tensor(state["param_groups"][0]["lr"])


def _apply_gradients(optimizer: Optimizer, max_grad_norm: float | None) -> Tensor:
    """Sum the gradients over ranks, clip them and step. Returns 1 if the step was skipped."""
    group = optimizer.param_groups[0]
    gradients = [parameter.grad for parameter in group["params"] if parameter.grad is not None]
    distributed.all_reduce_sum_in_place(gradients)
    norm = torch.stack(torch._foreach_norm(gradients)).norm()
    # These attributes are fused Adam's interface to GradScaler, and it reads both on the device.
    # It divides the gradients by grad_scale, and changes nothing if found_inf is set.
    grad_scale = ((norm + 1e-6) / max_grad_norm).clamp(min=1) if max_grad_norm else None
    found_inf = (~norm.isfinite()).float()
    vars(optimizer).update(grad_scale=grad_scale, found_inf=found_inf)
    # Fused Adam is always capturable, but it warns if the flag is set outside a capture.
    group["capturable"] = norm.is_cuda and torch.cuda.is_current_stream_capturing()
    optimizer.step()
    group["capturable"] = False
    return found_inf


def _separate_storages(gradients: dict[int, Tensor]) -> dict[int, Tensor]:
    """Copy a gradient that two parameters share, as summed biases do. Adam scales it in place."""
    addresses = [gradient.data_ptr() for gradient in gradients.values()]
    return {
        index: gradient.clone() if addresses.count(address) > 1 else gradient
        for (index, gradient), address in zip(gradients.items(), addresses)
    }
