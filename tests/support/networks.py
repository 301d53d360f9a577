"""Small networks with random parameters, and random inputs for them."""

import torch

from ensemble_rl.config.network_settings import MlpSettings, NetworkSettings, RnnSettings
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.lstm import LstmState

NUM_OBSERVATIONS = 5
NUM_ACTIONS = 2
STEP_COUNT = 6
BATCH_SIZE = 7


def build_actor_critic(lstm_units=8, num_policies=3, before_mlp=True, activation="elu", **options):
    """Build a randomized `ActorCritic` from seed 0. `options` go to its constructor."""
    torch.manual_seed(0)
    settings = NetworkSettings(
        latent_size=4,
        initial_log_std=-0.5,
        mlp=MlpSettings([12, 6], activation),
        rnn=RnnSettings(lstm_units, layer_norm=True, before_mlp=before_mlp),
    )
    model = ActorCritic(settings, NUM_OBSERVATIONS, NUM_ACTIONS, num_policies, **options)
    return randomize_network(model)


def randomize_network(model):
    """Perturb the parameters and the input statistics, so that none is 0 or the identity."""
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    observations = 1 + 0.5 * torch.randn(20, model.num_observations)
    model.update_input_statistics(observations, torch.ones(20, dtype=torch.bool))
    return model


def sample_inputs(model):
    """Return random observations, policy IDs, state and resets for `model.forward`."""
    zero_state = model.create_initial_state(BATCH_SIZE)
    state = LstmState(*(torch.randn(zeros.shape).to(zeros.dtype) for zeros in zero_state))
    observations = torch.randn(STEP_COUNT, BATCH_SIZE, model.num_observations)
    policy = torch.randint(model.num_policies, (BATCH_SIZE,))
    resets = torch.rand(STEP_COUNT, BATCH_SIZE) < 0.3
    return observations, policy, state, resets
