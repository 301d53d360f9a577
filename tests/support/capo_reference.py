"""CAPO's computations for one network at a time, from torch's layers, distributions and Adam."""

import copy
from typing import Any, NamedTuple

import torch
from torch.distributions import Normal, kl_divergence

from ensemble_rl.algorithms.capo.batch import build_flat_batch
from tests.support.agents import build_sequence_groups


def collect_batch(agent):
    """Collect a rollout, and return the batch that the next update will build from it."""
    agent.update_epoch()
    agent.collect()
    value_statistics = copy.deepcopy(agent.model.value_mean_std.state_dict())
    sequences = agent.algorithm.normalize_targets(build_sequence_groups(agent))
    agent.model.value_mean_std.load_state_dict(value_statistics)
    return build_flat_batch(agent.model, agent.rollout, sequences)


def run_mlp(layers, inputs):
    for layer in layers[:-1]:
        inputs = torch.nn.functional.elu(layer(inputs))
    return layers[-1](inputs)


def compute_distribution(model, inputs):
    return Normal(run_mlp(model.actor_layers, inputs), model.log_std.exp())


def copy_with_actor(model, parameters):
    """Return a copy of `model` whose actor has the flat `parameters` [P]."""
    model = copy.deepcopy(model)
    model.actor.set_flat_parameters(parameters[None])
    return model


def compute_mean_kl(first_model, second_model, batch):
    inputs = batch.inputs[batch.sample_weight > 0]
    first = compute_distribution(first_model, inputs)
    second = compute_distribution(second_model, inputs)
    return kl_divergence(first, second).sum(1).mean().item()


def compute_surrogate(model, batch, clip, rows=None):
    """Return the clipped objective on `rows`, which defaults to all valid rows."""
    if rows is None:
        rows = batch.sample_weight > 0
    log_prob = compute_distribution(model, batch.inputs[rows]).log_prob(batch.actions[rows]).sum(1)
    ratio = (log_prob - batch.old_log_prob[rows]).exp()
    advantage = batch.advantage[rows]
    return torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def compute_dense_gradient_and_fisher(model, batch, damping):
    """Return the policy gradient, and the damped Fisher matrix as the KL's Hessian, in float64."""
    valid = batch.sample_weight > 0
    inputs = batch.inputs[valid].double()
    incumbent = model.actor.get_flat_parameters()[0].double()
    sizes = [
        tensor.numel() for layer in model.actor_layers for tensor in (layer.weight, layer.bias)
    ]

    def compute_policy(parameters):
        *tensors, log_std = parameters.split([*sizes, model.log_std.numel()])
        features = inputs
        for depth, (weight, bias) in enumerate(zip(tensors[::2], tensors[1::2])):
            features = torch.nn.functional.elu(features) if depth else features
            features = features @ weight.view(len(bias), -1).t() + bias
        return Normal(features, log_std.exp())

    def compute_objective(parameters):
        log_prob = compute_policy(parameters).log_prob(batch.actions[valid]).sum(1)
        return ((log_prob - batch.old_log_prob[valid]).exp() * batch.advantage[valid]).mean()

    def compute_kl(parameters):
        return kl_divergence(compute_policy(incumbent), compute_policy(parameters)).sum(1).mean()

    gradient = torch.autograd.functional.jacobian(compute_objective, incumbent)
    fisher_matrix = torch.autograd.functional.hessian(compute_kl, incumbent)
    return gradient, fisher_matrix + damping * torch.eye(len(incumbent))


def train_with_adam(parameters, compute_loss_and_kl, epochs, batch, settings, target_kl):
    """Train on `epochs`, each a tensor [minibatches, B] of rows in which -1 is padding.

    Returns the number of epochs that ran, and the number of steps whose gradient was clipped.
    """
    optimizer = torch.optim.Adam(parameters, settings.learning_rate, eps=1e-5)
    clipped_step_count = 0
    for epoch_count, minibatches in enumerate(epochs, 1):
        kls = []
        for rows in minibatches:
            loss, kl = compute_loss_and_kl(rows[(rows >= 0) & (batch.sample_weight[rows] > 0)])
            optimizer.zero_grad()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(parameters, settings.grad_norm)
            optimizer.step()
            clipped_step_count += bool(norm > settings.grad_norm)
            kls.append(kl)
        if target_kl and sum(kls) / len(kls) > target_kl:
            return epoch_count, clipped_step_count
    return len(epochs), clipped_step_count


class TrainedExpert(NamedTuple):
    model: Any
    epoch_count: int
    clipped_step_count: int


def train_expert(incumbent, epochs, batch, settings):
    """Train a copy of the model `incumbent` with PPO."""
    model = copy.deepcopy(incumbent)

    def compute_loss_and_kl(rows):
        policy = compute_distribution(model, batch.inputs[rows])
        old_policy = compute_distribution(incumbent, batch.inputs[rows])
        bounds_loss = (policy.mean.abs() - 1.1).clamp(min=0).square().sum(1).mean()
        loss = (
            -compute_surrogate(model, batch, settings.e_clip, rows)
            - settings.entropy_coef * policy.entropy().sum(1).mean()
            + settings.bounds_loss_coef * bounds_loss
        )
        return loss, kl_divergence(old_policy, policy).sum(1).mean().item()

    parameters = [*model.actor_layers.parameters(), model.log_std]
    counts = train_with_adam(
        parameters, compute_loss_and_kl, epochs, batch, settings, settings.target_kl
    )
    return TrainedExpert(model, *counts)
