"""Starts agents from the weights of agents with another size, algorithm or network layout."""

from functools import partial
from itertools import combinations

import pytest
from rl_games.algos_torch import model_builder
from rl_games.algos_torch.network_builder import A2CBuilder
from torch.testing import assert_close

from ensemble_rl.errors import UserError
from tests.support import rl_games_project
from tests.support.agents import train_iterations
from tests.support.noise_env import NoiseEnv, PrivilegedNoiseEnv
from tests.support.policy_checks import (
    TOLERANCE,
    assert_all_policies_equal,
    predict_policies,
    randomize_agent,
)

MLP = {"rnn": {"units": 0}}
LSTM_FIRST = {"rnn": {"before_mlp": True}}
LSTM_LAST = {"rnn": {"before_mlp": False}}
RL_GAMES_LSTM = {"name": "lstm", "units": 8, "layers": 1}


@pytest.fixture
def make_agent(make_agent):
    """Give the privileged critic small layers too."""
    return partial(make_agent, central_value_config={"network": {"mlp": {"units": [16, 8]}}})


def create_plugin_agent(name, overrides):
    return rl_games_project.create_agent(rl_games_project.create_runner(name, overrides))


@pytest.mark.parametrize("env_class", [NoiseEnv, PrivilegedNoiseEnv])
@pytest.mark.parametrize("network", [MLP, LSTM_FIRST, LSTM_LAST])
def test_set_weights_starts_every_policy_as_the_source_leader(make_agent, network, env_class):
    source = make_agent("PPO", env_class(12), network=network)
    sizes = [("CPO", 3), ("EPO", 5), ("PBT", 2), ("SAPG", 2), ("PPO", 1), ("PBT", 3), ("PBT", 2)]
    for seed, (name, num_policies) in enumerate(sizes):
        expected = predict_policies(randomize_agent(source))[source.leader]
        agent = make_agent(
            name, env_class(12), seed=seed, network=network, num_policies=num_policies
        )
        agent.set_weights(source.get_full_state_weights())
        assert len(predict_policies(agent)) == num_policies
        assert_all_policies_equal(agent, expected)
        source = agent


@pytest.mark.parametrize("name", ["SAPG", "CPO", "PBT"])
@pytest.mark.parametrize("network", [MLP, LSTM_FIRST, LSTM_LAST])
def test_policies_diverge_after_starting_from_ppo(make_agent, name, network):
    source = randomize_agent(make_agent("PPO", network=network))
    agent = make_agent(name, network=network, lr_schedule="constant")
    agent.set_weights(source.get_full_state_weights())
    initial_latents = None if name == "PBT" else agent.model.latents.clone()
    train_iterations(agent)
    for first, second in combinations(predict_policies(agent), 2):
        assert (first["mean"] - second["mean"]).abs().max() > 100 * TOLERANCE
    if initial_latents is not None:
        assert (agent.model.latents != initial_latents).all()


@pytest.mark.parametrize(
    ("name", "latent_size"), [("CPO", 32), ("CPO", 40), ("CPO", 2), ("PBT", 32)]
)
def test_set_weights_keeps_each_policy_at_an_unchanged_size(make_agent, name, latent_size):
    source = randomize_agent(make_agent("SAPG", PrivilegedNoiseEnv(12)))
    agent = make_agent(name, PrivilegedNoiseEnv(12), seed=1, network={"latent_size": latent_size})
    agent.set_weights(source.get_full_state_weights())
    assert_close(predict_policies(agent), predict_policies(source), atol=TOLERANCE, rtol=0)


def test_set_weights_starts_from_leader_if_latents_cannot_separate_the_policies(make_agent):
    source = randomize_agent(make_agent("SAPG"))
    agent = make_agent("SAPG", seed=1, network={"latent_size": 1})
    agent.set_weights(source.get_full_state_weights())
    assert_all_policies_equal(agent, predict_policies(source)[-1])


@pytest.mark.parametrize(
    ("source_layout", "layout", "keeps_values"),
    [
        ("shared", "separate", True),
        ("shared", "stacked", True),
        ("stacked", "shared", True),
        ("stacked", "separate", True),
        ("separate", "shared", False),
        ("separate", "stacked", False),
    ],
)
def test_set_weights_converts_between_stacked_and_shared_networks(
    make_agent, source_layout, layout, keeps_values
):
    def make(layout):
        if layout == "shared":
            return make_agent("CPO", lstm_units=0)
        return make_agent("CAPO", lstm_units=0, network={"separate": layout == "separate"})

    source = randomize_agent(make(source_layout))
    expected = predict_policies(source)[-1]
    if not keeps_values:
        expected["value"].fill_(source.model.value_mean_std.mean)
    agent = make(layout)
    agent.set_weights(source.get_full_state_weights())
    assert_all_policies_equal(agent, expected)


def test_set_weights_rejects_lstm_for_stacked_network(make_agent):
    checkpoint = make_agent("SAPG").get_full_state_weights()
    with pytest.raises(UserError, match=r"The checkpoint has other layers.*network\.rnn"):
        make_agent("CAPO", lstm_units=0).set_weights(checkpoint)


def test_set_weights_rejects_observation_size_that_offsets_latent_size(make_agent):
    source = make_agent("PPO", NoiseEnv(12, num_observations=7), normalize_input=False)
    agent = make_agent("SAPG", network={"latent_size": 2}, normalize_input=False)
    with pytest.raises(UserError, match=r"Shape mismatch for parameter lstm\.weight_ih"):
        agent.set_weights(source.get_full_state_weights())


@pytest.mark.parametrize(
    ("names", "overrides"),
    [
        (["ppo", "cpo", "capo", "sapg"], {"network.separate": True}),
        (["ppo", "sapg", "pbt"], {"network.mlp.units": [8, 8], "network.mlp.d2rl": True}),
        (
            ["epo", "cpo", "ppo"],
            {"network.rnn": {**RL_GAMES_LSTM, "concat_input": True, "concat_output": True}},
        ),
        (
            ["ppo", "cpo", "ppo"],
            {
                "network.rnn": {**RL_GAMES_LSTM, "name": "gru", "before_mlp": True},
                "config.central_value_config": rl_games_project.CENTRAL_VALUE_CONFIG,
            },
        ),
    ],
)
def test_restore_starts_rl_games_layers_of_another_size_at_frame_zero(names, overrides):
    source = create_plugin_agent(names[0], overrides)
    for name in names[1:]:
        source.frame = 384
        expected = predict_policies(randomize_agent(source))[source.leader]
        source.save("source")
        agent = create_plugin_agent(name, overrides)
        agent.restore("source.pth")
        assert_all_policies_equal(agent, expected)
        assert agent.frame == 0
        source = agent


def test_restore_central_value_function_loads_leader_critic_of_another_size(make_agent):
    source = randomize_agent(make_agent("SAPG", PrivilegedNoiseEnv(12)))
    source.save("source")
    agent = make_agent("SAPG", PrivilegedNoiseEnv(12), seed=1, num_policies=2)
    agent.restore_central_value_function("source.pth")
    agent.model.value_mean_std.load_state_dict(source.model.value_mean_std.state_dict())
    assert_all_policies_equal(agent, predict_policies(source)[-1], keys=["value"])


class SquashedInputBuilder(A2CBuilder):
    """Builds a network that applies tanh to its input, including the latent."""

    def build(self, name, **sizes):
        network = super().build(name, **sizes)
        network.actor_mlp.register_forward_pre_hook(lambda _, inputs: inputs[0].tanh())
        return network


def test_restore_rejects_another_size_if_network_transforms_its_latent(monkeypatch):
    monkeypatch.setitem(model_builder.NETWORK_REGISTRY, "squashed", SquashedInputBuilder)
    create_plugin_agent("sapg", {"network.name": "squashed"}).save("source")
    with pytest.raises(UserError, match="num_policies and latent_size must equal"):
        create_plugin_agent("ppo", {"network.name": "squashed"}).restore("source.pth")
