import copy
from typing import NamedTuple

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.algorithms.capo import stacked_adam
from ensemble_rl.algorithms.capo.experts import ExpertTrainer
from ensemble_rl.algorithms.capo.stacked_adam import AdamState
from tests.support import capo_reference
from tests.support.agents import train_iterations, update_algorithm


class Generation(NamedTuple):
    initial: AdamState
    trained: AdamState


class RecordingExpertTrainer(ExpertTrainer):
    """Keeps a copy of the experts from before and after each call of `train_experts`."""

    def __init__(self, algorithm):
        super().__init__(algorithm.model, algorithm.settings, algorithm.critic_coef, compiled=False)
        self.generations = []

    def train_experts(self, experts, batch, learning_rate):
        initial = experts.map(torch.clone)
        result = super().train_experts(experts, batch, learning_rate)
        self.generations.append(Generation(initial, experts.map(torch.clone)))
        return result


def record_generations(agent):
    agent.algorithm.trainer = RecordingExpertTrainer(agent.algorithm)
    return agent.algorithm.trainer.generations


def test_update_trains_one_critic_without_early_stopping(make_capo, record_calls):
    agent = make_capo("CAPOAvg", mini_epochs=3, target_kl=1e-9, clip_value=False)
    batch = capo_reference.collect_batch(agent)
    model = copy.deepcopy(agent.model)
    shuffle_calls = record_calls(stacked_adam, "shuffle_rows")
    update_algorithm(agent)
    network_counts = [call.result.shape[1] for call in shuffle_calls]
    assert network_counts == [4, 1, 1, 1]

    def compute_loss_and_kl(rows):
        values = capo_reference.run_mlp(model.critic_layers, batch.inputs[rows])[:, 0]
        return 2 * (values - batch.value_target[rows]).square().mean(), 0

    parameters = list(model.critic_layers.parameters())
    epochs = [call.result[:, 0] for call in shuffle_calls[1:]]
    capo_reference.train_with_adam(
        parameters, compute_loss_and_kl, epochs, batch, agent.settings, target_kl=None
    )
    expected = model.critic.get_flat_parameters()
    assert_close(agent.model.critic.get_flat_parameters(), expected, atol=1e-5, rtol=0)


@pytest.mark.usefixtures("disable_tracing")
def test_average_aggregation_takes_mean_of_experts(make_capo):
    agent = make_capo("CAPOAvg")
    generations = record_generations(agent)
    train_iterations(agent)
    experts = generations[0].trained.parameters
    assert_close(agent.model.actor.get_flat_parameters()[0], experts.mean(0))


@pytest.mark.usefixtures("disable_tracing")
def test_best_aggregation_takes_expert_with_highest_surrogate(make_capo):
    agent = make_capo("BestOfK", e_clip=0.1)
    generations = record_generations(agent)
    batch = capo_reference.collect_batch(agent)
    update_algorithm(agent)

    def compute_surrogate(parameters):
        model = capo_reference.copy_with_actor(agent.model, parameters)
        return capo_reference.compute_surrogate(model, batch, clip=0.1)

    expected = max(generations[0].trained.parameters, key=compute_surrogate)
    assert_close(agent.model.actor.get_flat_parameters()[0], expected)


@pytest.mark.usefixtures("disable_tracing")
def test_trajectory_aggregation_averages_over_epochs(make_capo, record_calls):
    agent = make_capo("PPOSWA", mini_epochs=3, target_kl=None)
    batch = capo_reference.collect_batch(agent)
    incumbent = copy.deepcopy(agent.model)
    shuffle_calls = record_calls(stacked_adam, "shuffle_rows")
    update_algorithm(agent)

    epochs = [call.result[:, 0] for call in shuffle_calls]
    models = [
        capo_reference.train_expert(incumbent, epochs[:count], batch, agent.settings).model
        for count in (1, 2, 3)
    ]
    expected = sum(model.actor.get_flat_parameters() for model in models) / 3
    assert_close(agent.model.actor.get_flat_parameters(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("carry", ["reset", "incumbent", "best", "average"])
def test_optimizer_state_is_carried_as_configured_after_warm_up(make_capo, request, carry):
    if carry != "average":  # One traced case covers the retracing for a new number of experts.
        request.getfixturevalue("disable_tracing")
    name = "BestOfK" if carry == "best" else "CAPOAvg"
    agent = make_capo(name, max_epochs=10, warm_up_fraction=0.2, optimizer_carry=carry)
    generations = record_generations(agent)
    train_iterations(agent, 4)
    assert [len(generation.initial.steps) for generation in generations] == [1, 1, 4, 4]
    assert_close(generations[1].initial, generations[0].trained)

    after_warm_up = generations[1].trained
    experts = generations[2].trained
    next_experts = generations[3].initial
    is_best = (experts.parameters == next_experts.parameters).all(1)
    expected = {
        "reset": after_warm_up.map(torch.zeros_like),
        "incumbent": after_warm_up,
        "best": experts.map(lambda tensor: tensor[is_best]),
        "average": experts.map(lambda tensor: tensor.mean(0, keepdim=True)),
    }[carry]
    assert_close(next_experts[1:], expected.map(lambda tensor: tensor.expand(4, -1))[1:])


@pytest.mark.usefixtures("disable_tracing")
def test_restore_loads_adam_states_of_actor_and_critic(make_capo):
    trained = make_capo(max_epochs=2)
    trained.train()
    restored = make_capo(seed=7)
    restored.restore(f"{trained.nn_dir}/last.pth")

    actual = restored.algorithm
    expected = trained.algorithm
    assert actual.actor_state.steps > 0
    assert_close(actual.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0)
    assert_close(actual.actor_state[1:], expected.actor_state[1:], atol=0, rtol=0)
    assert_close(actual.critic_state[1:], expected.critic_state[1:], atol=0, rtol=0)
