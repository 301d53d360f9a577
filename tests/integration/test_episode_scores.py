"""Logged means and best.pth, compared with the true values and with evaluations."""

import gymnasium
import numpy as np
import pytest

import ensemble_rl
from tests.support.commands import (
    config_overrides,
    load_run_checkpoint,
    read_logged_scalars,
    run_train_command,
)

TIME_LIMIT = 24
NUM_ENVS = 300


class ChanceEnv(gymnasium.Env):
    """Has results that no policy can change. `ending` is what ends an episode early."""

    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, ending):
        self.ending = ending
        self.skill = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.skill is None:  # It never changes, as an environment's object does not.
            self.skill = self.np_random.choice([0.1, 0.5])
        is_short = self.ending != "time" and self.np_random.random() < self.skill
        self.remaining_steps = self.np_random.integers(1, 4) if is_short else TIME_LIMIT + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.remaining_steps -= 1
        terminated = self.remaining_steps == 0
        rewards = {"success": float(terminated), "failure": 1.0, "time": self.skill}
        return np.zeros(1, np.float32), rewards[self.ending], terminated, False, {}


class AimEnv(gymnasium.Env):
    """Ends with a reward of 1 once an action is near the observed target."""

    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        is_hit = abs(action[0] - self.target[0]) < 0.1
        return self.target, float(is_hit), is_hit, False, {}


gymnasium.register("Chance-v0", ChanceEnv, max_episode_steps=TIME_LIMIT)
gymnasium.register("Aim-v0", AimEnv, max_episode_steps=6)

# 30% of the episodes end early, after 2 steps on average. These are the means and the deviations.
SURVIVAL_LENGTH = (0.3 * 2 + 0.7 * TIME_LIMIT, 10.1)
EXPECTED_RETURN_AND_LENGTH = {
    "success": ((0.3, 0.46), SURVIVAL_LENGTH),
    "failure": (SURVIVAL_LENGTH, SURVIVAL_LENGTH),
    "time": ((0.3 * TIME_LIMIT, 0.2 * TIME_LIMIT), (TIME_LIMIT, 1e-3)),
}


def train(task_id, *arguments, **config):
    arguments = ["task=Gymnasium", f"task.id={__name__}:{task_id}", "train=SAPG", *arguments]
    arguments += ["num_policies=1", "experiment=a", "resume=True"]
    arguments += ["train.params.network.mlp.units=[8]", *config_overrides(**config)]
    assert run_train_command(*arguments) == 0


@pytest.mark.parametrize("is_staggered", [True, False])
@pytest.mark.parametrize("ending", EXPECTED_RETURN_AND_LENGTH)
def test_every_logged_mean_is_within_sampling_error_also_after_restart(ending, is_staggered):
    for iteration_count in (18, 36):  # Gymnasium's episodes restart when the run resumes.
        train(
            "Chance-v0",
            f"+task.env.ending={ending}",
            f"num_envs={NUM_ENVS}",
            f"max_iterations={iteration_count}",
            horizon_length=4,
            mini_epochs=1,
            stagger_episodes=is_staggered,
        )
    curves = read_logged_scalars("a")
    scores = ensemble_rl.evaluate("runs/a", episodes=2 * NUM_ENVS, num_envs=NUM_ENVS)
    tags = {"return": "rewards/iter", "length": "episode_lengths/iter"}
    for (name, tag), (mean, deviation) in zip(tags.items(), EXPECTED_RETURN_AND_LENGTH[ending]):
        iterations, values = zip(*curves[tag])
        assert {*range(9, 19), *range(27, 37)} <= set(iterations)
        # The first points have games_to_track episodes, and the last have every environment's.
        assert np.abs(np.array(values) - mean).max() < 3 * deviation / 100**0.5
        for value in (values[-1], scores[f"{name}_mean"]):
            assert value == pytest.approx(mean, abs=3 * deviation / NUM_ENVS**0.5)


def test_best_checkpoint_is_as_good_as_last_while_learning_and_survives_a_collapse():
    def evaluate(name):
        return ensemble_rl.evaluate(f"runs/a/nn/{name}.pth", episodes=300)["return_mean"]

    config = {"horizon_length": 8, "lr_schedule": "constant", "gamma": 0.5}
    for iteration_count in (6, 30):
        train("Aim-v0", f"max_iterations={iteration_count}", learning_rate=0.01, **config)
        assert evaluate("best") >= evaluate("last") - 0.05
    assert evaluate("best") > 0.9
    train("Aim-v0", "max_iterations=36", learning_rate=3, **config)
    assert evaluate("last") < 0.5
    assert evaluate("best") > 0.9
    assert load_run_checkpoint("a", "best")["epoch"] <= 30
