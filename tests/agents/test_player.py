import pytest
import torch
from torch.testing import assert_close

from ensemble_rl import UserError
from ensemble_rl.agents import player as player_module
from tests.support import reference
from tests.support.agents import load_player
from tests.support.fixed_length_env import FixedLengthEnv
from tests.support.noise_env import NoiseEnv


def test_player_runs_leader_of_saved_network(make_agent_from_arguments):
    agent = make_agent_from_arguments("CPO", NoiseEnv(12), "num_policies=3", "max_iterations=2")
    agent.train()
    player = load_player(agent, NoiseEnv(3))

    state = None
    for step, observations in enumerate(3 + torch.randn(4, 3, 5)):
        is_reset = step == 2
        expected, _, state = reference.run_network_step(
            agent.model, observations[0], policy=2, state=None if is_reset else state
        )
        actions = player.get_action(observations, True, torch.full((3,), is_reset))
        assert_close(actions[0], expected)


def test_player_timeout_allows_restarted_clock_and_viewer(make_agent_from_arguments, monkeypatch):
    monkeypatch.setattr(player_module, "_MIN_TIMEOUT_STEPS", 1)
    agent = make_agent_from_arguments("PPO", NoiseEnv(4), "max_iterations=1")
    agent.train()

    def evaluate_episodes(episode_length, **options):
        player = load_player(agent, FixedLengthEnv([episode_length] * 4))
        player.games_num = 4
        player.env_info["max_episode_steps"] = 2
        return player.run(**options).compute_mean("length")

    assert evaluate_episodes(50 * 2) == 100  # AllegroKuka's 50 goals
    with pytest.raises(UserError, match=r"after 200 steps\. The task's time limit of 2 steps"):
        evaluate_episodes(201)
    assert evaluate_episodes(201, is_interactive=True) == 201
