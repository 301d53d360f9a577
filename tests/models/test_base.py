"""The `Network` interface, on each of its implementations."""

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.config.network_settings import MlpSettings, NetworkSettings
from ensemble_rl.models.asymmetric import AsymmetricActorCritic
from ensemble_rl.models.rl_games_network import RlGamesActorCritic
from ensemble_rl.models.stacked import StackedActorCritic
from tests.support.networks import (
    BATCH_SIZE,
    NUM_ACTIONS,
    NUM_OBSERVATIONS,
    STEP_COUNT,
    build_actor_critic,
    randomize_network,
    sample_inputs,
)

MLP_SECTION = {
    "name": "actor_critic",
    "mlp": {"units": [8], "activation": "elu", "initializer": {"name": "default"}},
}
GRU_SECTION = {**MLP_SECTION, "rnn": {"name": "gru", "units": 4, "layers": 2}}
ACTION_SPACE = {
    "continuous": {
        "mu_activation": "None",
        "sigma_activation": "None",
        "mu_init": {"name": "default"},
        "sigma_init": {"name": "const_initializer", "val": -0.5},
        "fixed_sigma": True,
    }
}


def build_rl_games_network(section):
    section = {**section, "space": ACTION_SPACE}
    return RlGamesActorCritic(section, 4, NUM_OBSERVATIONS, NUM_ACTIONS, 3, True)


def build_stacked_network(separate):
    settings = NetworkSettings(4, -0.5, MlpSettings([8], "tanh"), separate=separate)
    return StackedActorCritic(settings, NUM_OBSERVATIONS, NUM_ACTIONS, torch.float32, True)


NETWORK_BUILDERS = {
    "actor_critic": build_actor_critic,
    "asymmetric": lambda: AsymmetricActorCritic(build_actor_critic(), 3, GRU_SECTION, True),
    "rl_games_mlp": lambda: build_rl_games_network(MLP_SECTION),
    "rl_games_gru": lambda: build_rl_games_network(GRU_SECTION),
    "stacked_shared": lambda: build_stacked_network(separate=False),
    "stacked_separate": lambda: build_stacked_network(separate=True),
}


@pytest.fixture(params=NETWORK_BUILDERS)
def network(request):
    torch.manual_seed(0)
    return randomize_network(NETWORK_BUILDERS[request.param]())


def test_network_has_documented_shapes(network):
    prediction = network(*sample_inputs(network))
    assert prediction.mean.shape == (STEP_COUNT, BATCH_SIZE, NUM_ACTIONS)
    assert prediction.log_std.shape == (BATCH_SIZE, NUM_ACTIONS)
    assert prediction.value.shape == (STEP_COUNT, BATCH_SIZE)
    initial_state = network.create_initial_state(BATCH_SIZE)
    assert prediction.state.hidden.shape == initial_state.hidden.shape
    assert prediction.state.cell.shape == initial_state.cell.shape
    assert network.dtype == torch.float32
    assert network.latents is None or network.latents.shape == (network.num_policies, 4)


def test_network_steps_with_prepared_weights_equal_whole_sequence(network):
    observations, policy, state, resets = sample_inputs(network)
    expected = network(observations, policy, state, resets)
    weights = network.prepare_weights()
    for t in range(STEP_COUNT):
        step = network(observations[t : t + 1], policy, state, resets[t : t + 1], weights)
        assert_close(step.mean[0], expected.mean[t])
        assert_close(step.value[0], expected.value[t])
        state = step.state
    assert_close(state, expected.state)


def test_network_broadcasts_policy_and_resets(network):
    observations, policy, state, resets = sample_inputs(network)
    policy = policy[:1]
    resets = resets[:, :1]
    actual = network(observations, policy, state, resets)
    expected = network(
        observations, policy.expand(BATCH_SIZE), state, resets.expand(-1, BATCH_SIZE)
    )
    assert_close(actual.mean, expected.mean)
    assert_close(actual.value, expected.value)
    assert_close(actual.state, expected.state)
