"""The agents in a user's rl-games project, after `ensemble_rl.register`."""

from pathlib import Path

import pytest
import torch
from rl_games.common import common_losses
from rl_games.common.algo_observer import IsaacAlgoObserver
from torch.testing import assert_close

from ensemble_rl.algorithms import losses
from ensemble_rl.envs.rl_games_env import is_late_resetting
from ensemble_rl.errors import UserError
from ensemble_rl.models.rl_games_network import RlGamesActorCritic
from tests.support.agents import train_iterations
from tests.support.commands import load_run_checkpoint, read_logged_scalars, wait_for_exit
from tests.support.rank_workers import start_two_ranks
from tests.support.rl_games_project import CENTRAL_VALUE_CONFIG, create_agent, create_runner

AGENTS = ["sapg", "cpo", "epo", "capo"]
LSTM = {"name": "lstm", "units": 8, "layers": 1}


def start_player(agent, overrides, observations):
    """Return a player and its first actions, using the calls of Isaac Lab's play.py."""
    overrides = {**overrides, "config.num_actors": 2, "config.env_config": {"has_states": False}}
    player = create_runner(agent, overrides).create_player()
    player.restore("runs/run/nn/reach.pth")
    player.reset()
    player.get_batch_size(observations, 1)
    if player.is_rnn:
        player.init_rnn()
    return player, player.get_action(player.obs_to_torch(observations), player.is_deterministic)


@pytest.mark.parametrize("agent", AGENTS)
def test_project_with_observer_and_central_value_learns_and_plays(agent):
    overrides = {
        "config.central_value_config": CENTRAL_VALUE_CONFIG,
        "config.env_config": {"bonus": 1.0},
        "config.max_epochs": 25,
        "config.use_diagnostics": True,
    }
    create_runner(agent, overrides, IsaacAlgoObserver()).run({"train": True})
    curves = read_logged_scalars("run")
    assert [mean for _, mean in curves["Episode/steps"]][:2] == [4.5, 12.5]
    assert curves["diagnostics/exp_var"][-1][1] > 0.5
    assert curves["info/cval_lr"][-1][1] == pytest.approx(1e-2)
    critic_steps = load_run_checkpoint("run")["critic"]["optimizer"]["state"][0]["step"]
    assert critic_steps == 25 * 3 * {"capo": 6, "epo": 6}.get(agent, 7)

    Path("runs/run/nn/last.pth").replace("runs/run/nn/reach.pth")
    targets = torch.tensor([[1.3], [2.7]])
    assert_close(start_player(agent, overrides, targets)[1], targets, atol=0.35, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "is_stock"),
    [
        ({"network.rnn": {**LSTM, "before_mlp": True, "layer_norm": True}}, False),
        ({"network.rnn": {**LSTM, "layers": 2, "concat_input": True}}, True),
        ({"network.rnn": {**LSTM, "name": "gru"}, "network.separate": True}, True),
        ({"network.mlp.activation": "gelu", "network.mlp.d2rl": True}, True),
    ],
)
def test_network_section_trains_and_player_matches_leader(overrides, is_stock):
    agent = create_agent(create_runner("cpo", {**overrides, "config.lr_schedule": None}))
    assert isinstance(agent.model, RlGamesActorCritic) == is_stock
    assert agent.model.log_std.unique().tolist() == [-0.5]
    agent.train()
    agent.set_param("learning_rate", 0)
    agent.save("runs/run/nn/reach")
    assert train_iterations(agent)["info/kl"] < 1e-9  # The update reproduces the rollout's outputs.

    rollout = agent.rollout
    envs = [-5, -1]  # Two of the leader's environments, which reset together.
    reset_step = int(rollout.resets[:, -1].nonzero()[0])
    player, actions = start_player("cpo", overrides, rollout.observations[reset_step, envs])
    for step in range(reset_step, reset_step + 4):
        assert_close(actions, 2 + 2 * rollout.means[step, envs].clamp(-1, 1))
        actions = player.get_action(rollout.observations[step + 1, envs], True)


@pytest.mark.parametrize("agent", ["sapg", "capo"])
def test_initializers_sigma_and_weight_decay_take_effect(agent):
    overrides = {
        "network.mlp.initializer": {"name": "const_initializer", "val": 0.25},
        "network.space.continuous.mu_init": {"name": "const_initializer", "val": 0.0},
        "config.weight_decay": 1e4,
    }
    instance = create_agent(create_runner(agent, overrides))
    hidden_weights = (instance.model.actor_layers if agent == "capo" else instance.model.layers)[
        0
    ].weight
    assert (
        hidden_weights.unique().tolist() == [0.25] and not instance.model.get_mean_weights().any()
    )
    instance.train()
    assert hidden_weights.max() < 0.2

    no_updates = {"config.learning_rate": 0, "config.full_experiment_name": "other"}
    create_runner(agent, no_updates).run({"train": True, "sigma": -2})
    assert load_run_checkpoint("other")["model"]["log_std"].unique().tolist() == [-2]


def test_rewards_are_shaped_and_time_outs_bootstrap():
    shaper = {"scale_value": 2, "shift_value": 5, "max_val": 9, "log_val": True}
    agent = create_agent(create_runner("sapg", {"config.reward_shaper": shaper}))
    agent.init_tensors()
    agent.collect()
    rollout = agent.rollout
    distances = (2 + 2 * rollout.actions.clamp(-1, 1) - rollout.observations[:-1]).abs()[..., 0]
    assert_close(rollout.rewards, (2 * (5 - distances)).clamp(max=9).log())
    assert torch.equal(rollout.time_outs, rollout.dones)
    assert torch.equal(rollout.final_observations, rollout.observations[:-1])


def test_smooth_clamp_matches_rl_games():
    log_prob, old_log_prob, advantage = torch.randn(3, 50)
    expected = common_losses.smoothed_actor_loss(-old_log_prob, -log_prob, advantage, True, 0.2)
    assert_close(
        losses.compute_surrogate_loss(log_prob, old_log_prob, advantage, 0.2, smooth=True), expected
    )


def test_run_ends_at_score_to_win_and_continues_from_checkpoint():
    create_runner("sapg", {"config.score_to_win": -100, "config.max_epochs": 9}).run(
        {"train": True}
    )
    assert load_run_checkpoint("run")["epoch"] == 1
    create_runner("sapg", {"config.max_epochs": 3}).run(
        {"train": True, "checkpoint": "runs/run/nn/last.pth"}
    )
    assert [step for step, _ in read_logged_scalars("run")["info/epochs"]] == [384, 768, 1152]


@pytest.mark.parametrize(("settings", "expected"), [({}, None), ({"normalized_value_limit": 3}, 3)])
def test_restored_run_keeps_saved_defaults_unless_file_sets_them(settings, expected):
    create_runner("sapg").run({"train": True})
    checkpoint = load_run_checkpoint("run")
    saved_config = checkpoint["config"]["train"]["params"]["config"]
    del saved_config["normalized_value_limit"]  # As in a run that predates this setting.
    saved_config["kl_from"] = "previous_pass"
    torch.save(checkpoint, "earlier.pth")
    agent = create_agent(
        create_runner("sapg", {f"config.{key}": value for key, value in settings.items()})
    )
    agent.restore("earlier.pth")
    assert (agent.model.value_mean_std.limit, agent.settings.kl_from) == (expected, "previous_pass")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("network.mlp.activation", "tanh"),
        ("network.mlp.activation", "gelu"),  # It selects the layers of rl-games.
        ("config.normalize_input", False),
    ],
)
def test_restore_refuses_setting_that_changes_meaning_of_weights(key, value):
    create_agent(create_runner("sapg")).save("saved")
    for agent_name in ("sapg", "ppo"):
        runner = create_runner(agent_name, {key: value})
        for instance in (create_agent(runner), runner.create_player()):
            with pytest.raises(UserError, match=f"^params.{key} is {value}"):
                instance.restore("saved.pth")


def test_restore_applies_changed_settings_and_keeps_other_mutations():
    critic = {"config.central_value_config": CENTRAL_VALUE_CONFIG}
    mutations = {**critic, "config.population": {"mutation_rate": 1}, "config.num_policies": 2}
    saved = create_agent(create_runner("pbt", mutations))
    for member in saved.algorithms:
        member.learning_rate.fill_(1e-6)
    saved.save("saved")
    changes = {
        "config.gamma": 0.9,
        "config.lr_schedule": "constant",
        "config.central_value_config.learning_rate": 0.25,
        "seed": 1,
    }
    restored = create_agent(create_runner("pbt", {**mutations, **changes}))
    restored.restore("saved.pth")
    for member, saved_member in zip(restored.algorithms, saved.algorithms):
        state = member.state_dict()
        assert state["settings"] == {**saved_member.state_dict()["settings"], "gamma": 0.9}
        assert member.learning_rate == pytest.approx(state["settings"]["learning_rate"])
        assert state["critic"]["optimizer"]["param_groups"][0]["lr"] == 0.25


def train_on_this_rank():
    create_runner("epo", {"config.multi_gpu": True}, IsaacAlgoObserver()).run({"train": True})


def test_multi_gpu_setting_creates_one_run():
    assert [wait_for_exit(process) for process in start_two_ranks(train_on_this_rank)] == [0, 0]
    assert load_run_checkpoint("run")["frame"] == 2 * 2 * 48 * 8
    assert len(read_logged_scalars("run")["Episode/steps"]) == 2


@pytest.mark.parametrize(
    ("agent", "key", "value"),
    [
        ("sapg", "config.normalize_rms_advantage", True),
        ("sapg", "config.zero_rnn_on_done", False),
        ("sapg", "config.schedule_entropy", True),
        ("sapg", "config.self_play_config", {"update_score": 1}),
        ("sapg", "config.ppo", False),
        ("sapg", "config.torch_compile", "max-autotune"),
        ("sapg", "config.entropy_coef", -0.1),
        ("sapg", "config.lr_schedule", "cosine"),
        ("sapg", "config.num_polices", 3),
        ("cpo", "config.coupling_coeff", 3),
        ("sapg", "model.name", "continuous_a2c_tanh"),
        ("sapg", "network.space.continuous.fixed_sigma", False),
        ("sapg", "network.cnn", {"type": "conv2d"}),
        ("capo", "network.rnn", LSTM),
        ("capo", "network.mlp.activation", "gelu"),
        ("capo", "config.schedule_type", "legacy"),
    ],
)
def test_unsupported_setting_is_rejected_by_name(agent, key, value):
    with pytest.raises(UserError, match=f"(?<!train.)params.{key}"):
        create_runner(agent, {key: value}).run({"train": True})
    assert not Path("runs").exists()


@pytest.mark.parametrize("agent", ["ppo", "pbt"])
def test_ppo_and_pbt_train_and_play(agent):
    create_runner(agent).run({"train": True})
    player = create_runner(agent).create_player()
    player.restore("runs/run/nn/last.pth")
    player.run()
    assert_close(
        player.model.network.state_dict(), load_run_checkpoint("run")["model"], atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("wrapper", "task", "config", "expected"),
    [
        ("RLGPUEnv", "Ant", {}, True),
        ("RLGPUEnv", "AnymalTerrain", {}, False),
        ("RLGPUEnv", "Ant", {"resets_late": False}, False),
        ("RlGamesGpuEnv", "Ant", {}, False),
    ],
)
def test_isaacgymenvs_wrapper_resets_late_by_default(wrapper, task, config, expected):
    env = type(wrapper, (), {"env": type(task, (), {})()})()
    assert is_late_resetting(config, env) == expected
