import gymnasium
import numpy as np
import pytest
import torch
from rl_games.common import env_configurations

from ensemble_rl import UserError
from tests.support.rl_games_project import ReachEnv, create_runner

LSTM = {"name": "lstm", "units": 4, "layers": 1, "before_mlp": True}


class UnevenEnv(ReachEnv):
    """Has a reward of 1, and episodes of `lengths` steps. Environment 0 first observes NaN."""

    def __init__(self, lengths):
        super().__init__("reach", len(lengths))
        self.lengths = torch.tensor(lengths)

    def step(self, actions):
        observations = super().step(actions)[0]  # This rejects a NaN action.
        if self.step_count == 1:
            observations["obs"][0] = torch.nan
        return observations, torch.ones(len(actions)), self.step_count % self.lengths == 0, {}


class SingleEnv:
    """Uses NumPy, has no batch dimension, and does not reset itself. The reward is the step."""

    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def reset(self):
        self.step_count = 0
        return np.zeros(1)

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        return np.zeros(1), float(self.step_count), self.step_count == 3, {}


def create_player(env, **player_config):
    overrides = {"network.rnn": LSTM, "config.player": {"use_vecenv": True, **player_config}}
    player = create_runner("ppo", overrides).create_player()
    player.env = env
    return player


def test_plugin_player_weights_environments_equally_and_excludes_nan(capsys):
    create_player(UnevenEnv([2, 10]), games_num=5).run()
    output = " ".join(capsys.readouterr().out.split())
    assert "episodes 5 invalid_episodes 1" in output
    assert output.endswith("av reward: 6.0 av steps: 6.0")


def test_plugin_player_raises_at_timeout():
    player = create_player(UnevenEnv([2, 1000]), games_num=2, timeout_steps=20)
    with pytest.raises(UserError, match=r"20 steps.* params\.config\.player\.timeout_steps"):
        player.run()


def test_plugin_player_resets_single_environment(capsys, monkeypatch):
    monkeypatch.setitem(env_configurations.configurations, "reach", {"env_creator": SingleEnv})
    overrides = {"network.rnn": LSTM, "config.player": {"games_num": 2}}
    create_runner("ppo", overrides).create_player().run()
    assert "av reward: 6.0 av steps: 3.0" in capsys.readouterr().out
