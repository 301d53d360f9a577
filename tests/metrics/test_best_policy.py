"""best.pth, on scripted results. test_episode_scores.py checks it on a policy that learns."""

from pathlib import Path

import pytest
import torch

from ensemble_rl.errors import UserError
from ensemble_rl.metrics.best_policy import describe_objective
from tests.support.noise_env import NoiseEnv

HORIZON = 8


class ScriptedEnv(NoiseEnv):
    """Has one-step episodes, whose results are listed by iteration. Followers always do better."""

    def __init__(self, returns, successes=None, stages=None, noise=0):
        super().__init__(12)
        zeros = [0] * len(returns)
        self.script = list(zip(returns, successes or zeros, stages or zeros))
        self.noise = noise
        self.iteration = 0

    def set_train_info(self, frame, agent):
        self.iteration = agent.epoch_num

    def step(self, actions):
        leader_return, successes, stage = self.script[self.iteration - 1]
        offsets = torch.where(torch.arange(12) < 8, 100.0 * self.iteration, 0)
        rewards = leader_return + offsets + self.noise * torch.randn(12, generator=self.generator)
        info = {
            "curriculum": {"curriculum_stage": stage},
            "episode": {"successes": successes + offsets},
        }
        return super().step(actions).observations, rewards, torch.ones(12, dtype=torch.bool), info


@pytest.fixture
def train(make_agent):
    """Return a function that trains on a script, optionally from another agent's last.pth."""

    def train_agent(env, task=None, previous=None, **config):
        config = {"max_epochs": len(env.script), "games_to_track": 12, "mini_epochs": 1, **config}
        agent = make_agent("SAPG", env, lstm_units=0, horizon_length=HORIZON, **config)
        agent.run_config["task"] = task or {}
        if previous:
            agent.nn_dir = previous.nn_dir
            agent.restore(f"{previous.nn_dir}/last.pth")
        agent.train()
        return agent

    return train_agent


def load_best(agent, name="best"):
    return torch.load(f"{agent.nn_dir}/{name}.pth", weights_only=True)


# The weights of iteration i act in iteration i + 1, whose score arrives in iteration i + 2.
PEAK_THEN_COLLAPSE = [1, 2, 3, 4, 9, 9, 9, 9, 9, 0, 0, 0]
PEAK_ITERATIONS = range(4, 9)


def test_best_checkpoint_is_from_before_a_collapse(train):
    best = load_best(train(ScriptedEnv(PEAK_THEN_COLLAPSE)))
    assert best["epoch"] in PEAK_ITERATIONS
    assert best["best_score"] == (0, 9)


@pytest.mark.parametrize("returns", [range(12), [5] * 12, [1, 5, 9, 9, 9, 9, 2, 2, 9, 9, 9, 9]])
def test_best_checkpoint_is_last_one_without_a_decline(train, returns):
    assert load_best(train(ScriptedEnv(returns)))["epoch"] == 12


def test_best_checkpoint_ignores_decline_within_noise(train):
    assert load_best(train(ScriptedEnv([5] * 9 + [4.9] * 3, noise=1)))["epoch"] == 12
    assert load_best(train(ScriptedEnv([5] * 9 + [4.9] * 3, noise=0.01)))["epoch"] < 9


@pytest.mark.parametrize("sign", [1, -1])
def test_best_checkpoint_follows_task_metric_while_return_rises(train, sign):
    env = ScriptedEnv(range(12), successes=[sign * value for value in PEAK_THEN_COLLAPSE])
    agent = train(env, {"metric": "successes", "minimize_metric": sign < 0})
    assert load_best(agent)["epoch"] in PEAK_ITERATIONS


def test_return_ranks_policies_that_tie_on_task_metric(train):
    agent = train(ScriptedEnv(PEAK_THEN_COLLAPSE), {"metric": "successes"})
    assert load_best(agent)["epoch"] in PEAK_ITERATIONS


def test_best_checkpoint_is_not_scored_on_episodes_of_earlier_stage(train):
    returns = [900] * 5 + [1, 2, 3, 4]
    stages = [0] * 4 + [1] * 5
    assert load_best(train(ScriptedEnv(returns[:5], stages=stages)))["best_score"] is None
    best = load_best(train(ScriptedEnv(returns, stages=stages)))
    assert best["epoch"] == 9
    assert best["best_score"] == (1, pytest.approx(3, abs=0.2))


def test_resumed_run_keeps_best_checkpoint_unless_task_changes(train):
    returns = [*PEAK_THEN_COLLAPSE, 1, 1, 1, 2, 2, 2]
    task = {"env": {"scale": 1}}
    agent = train(ScriptedEnv(returns), task, max_epochs=12)
    peak_iteration = load_best(agent)["epoch"]
    agent = train(ScriptedEnv(returns), task, agent, max_epochs=15)
    assert load_best(agent)["epoch"] == peak_iteration
    agent = train(ScriptedEnv(returns), {"env": {"scale": 0.1}}, agent)
    assert load_best(agent)["epoch"] == 18
    assert load_best(agent, "best_before_15")["epoch"] == peak_iteration


def test_objective_changes_with_source_of_users_task(monkeypatch):
    Path("edited_task.py").write_text("class Task:\n    scale = 1\n")
    monkeypatch.syspath_prepend(".")
    subclass = type("Subclass", (__import__("edited_task").Task,), {})
    original = describe_objective({}, subclass)
    assert describe_objective({}, subclass) == original
    Path("edited_task.py").write_text("class Task:\n    scale = 2\n")
    assert describe_objective({}, subclass) != original


def test_unknown_task_metric_is_refused_before_first_update(train):
    with pytest.raises(UserError, match=r"task\.metric 'sucesses'\. Did you mean successes"):
        train(ScriptedEnv([1]), {"metric": "sucesses"})
