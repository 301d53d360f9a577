import copy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.errors import DivergenceError
from tests.support.agents import train_iterations
from tests.support.noise_env import NoiseEnv


class NanActionObserver:
    """An rl-games observer that overwrites the stored actions of the second rollout with NaN."""

    def __init__(self, agent):
        self._agent = agent

    def after_steps(self):
        if self._agent.epoch_num == 2:
            self._agent.rollout.actions.fill_(torch.nan)


def copy_actor_moments(agent):
    state = agent.state_dict()
    moments = state["moments"]["actor"] if "moments" in state else state["optimizer"]["state"]
    return copy.deepcopy(moments)


@pytest.mark.parametrize(
    ("name", "options"),
    [("SAPG", {}), ("CAPO", {"lstm_units": 0, "optimizer_carry": "average"})],
    ids=["SAPG", "CAPO"],
)
def test_non_finite_gradient_skips_steps_and_warns(make_agent, capsys, name, options):
    agent = make_agent(name, **options)
    agent.algo_observer = NanActionObserver(agent)
    train_iterations(agent)
    moments = copy_actor_moments(agent)
    log_std = agent.model.log_std.detach().clone()

    assert train_iterations(agent)["faults/skipped_steps"] == 1
    assert "in losses/a_loss at iteration 2" in capsys.readouterr().err
    assert_close(agent.model.log_std, log_std, atol=1e-9, rtol=0)
    assert_close(copy_actor_moments(agent), moments)

    assert train_iterations(agent)["faults/skipped_steps"] == 0
    assert (agent.model.log_std != log_std).all()


class DivergingEnv(NoiseEnv):
    """Returns infinite rewards after 16 steps, and also NaN observations after 30."""

    def step(self, actions):
        transition = super().step(actions)
        if len(self.transitions) > 16:
            transition.rewards.fill_(torch.inf)
        if len(self.transitions) > 30:
            transition.observations.fill_(torch.nan)
        return transition


def test_persistent_divergence_stops_run_and_keeps_last_valid_checkpoint(make_agent):
    agent = make_agent("CPO", DivergingEnv(12), save_frequency=1)
    with pytest.raises(DivergenceError, match="invalid value in a reward at iteration 3"):
        agent.train()
    assert agent.epoch_num == 12
    assert torch.load(f"{agent.nn_dir}/last.pth", weights_only=True)["epoch"] == 2


class InvalidEnv(NoiseEnv):
    """Has no valid transition, because of its `field`."""

    def __init__(self, field):
        super().__init__(12)
        self._field = field

    def step(self, actions):
        transition = super().step(actions)
        if self._field == "invalid":
            transition.info["invalid"].fill_(True)
        else:
            getattr(transition, self._field).fill_(torch.nan)
        return transition


@pytest.mark.parametrize(
    ("name", "field", "cause"),
    [
        ("PPO", "observations", "an invalid value in an observation"),
        ("PBT", "rewards", "an invalid value in a reward"),
        ("SAPG", "invalid", "a rollout whose transitions were all marked invalid"),
    ],
)
def test_short_run_without_valid_rows_fails_and_saves_no_best(make_agent, name, field, cause):
    agent = make_agent(name, InvalidEnv(field), max_epochs=1)
    with pytest.raises(DivergenceError, match=f"beginning with {cause} at iteration 1"):
        agent.train()
    assert not Path(agent.nn_dir, "best.pth").exists()
    assert torch.load(f"{agent.nn_dir}/last.pth", weights_only=True)["epoch"] == 0
