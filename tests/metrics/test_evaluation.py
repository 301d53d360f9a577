import json
from math import inf, nan

import pytest
import torch

from ensemble_rl.errors import DivergenceError, UserError
from ensemble_rl.metrics.evaluation import EpisodeTimeout, evaluate
from tests.support.fixed_length_env import FixedLengthEnv

FAULT_CAUSES = {
    "observation": "an observation",
    "final_observation": "a final observation",
    "reward": "a reward",
    "score": "the metric score",
    "diverged": "the simulator's state",
}


def run_evaluation(env, episode_count, get_actions=None, **options):
    get_actions = get_actions or (lambda observations, resets: observations[:, :2])
    return evaluate(
        env, get_actions, episode_count, False, EpisodeTimeout(30, "Remedy."), **options
    )


@pytest.mark.parametrize("episode_count", [2, 3, 5, 6])
def test_evaluate_weights_environments_equally(episode_count):
    summary = run_evaluation(FixedLengthEnv([1, 10]), episode_count).summarize()
    assert summary["episodes"] == episode_count
    assert (summary["return_mean"], summary["return_std"]) == pytest.approx((5.5, 4.5))


def test_evaluate_ignores_environments_beyond_episode_count():
    summary = run_evaluation(FixedLengthEnv([2, 4, inf]), 2).summarize()
    assert (summary["episodes"], summary["return_mean"]) == (2, 3)


@pytest.mark.parametrize("has_partial_reset", [False, True])
@pytest.mark.parametrize("value", [nan, -inf, 1e20])
@pytest.mark.parametrize("field", FAULT_CAUSES)
def test_evaluate_replaces_and_counts_invalid_episodes(field, value, has_partial_reset, capsys):
    env = FixedLengthEnv([3, 5], field, value, has_partial_reset=has_partial_reset)
    summary = run_evaluation(env, 4).summarize()
    # The first episode of each environment is invalid, so the second and the third count.
    assert json.loads(json.dumps(summary, allow_nan=False)) == {
        "episodes": 4,
        "invalid_episodes": 2,
        "return_mean": 4,
        "return_std": 1,
        "length_mean": 4,
        "length_std": 1,
        "score_mean": 2.5,
        "score_std": 0.5,
    }
    assert FAULT_CAUSES[field] in capsys.readouterr().err


@pytest.mark.parametrize("field", FAULT_CAUSES)
def test_evaluate_raises_if_every_episode_is_invalid(field):
    env = FixedLengthEnv([3, 5], field, is_faulty=lambda episode_numbers: episode_numbers > 0)
    with pytest.raises(DivergenceError, match=f"2 of 2 environments .* in {FAULT_CAUSES[field]}"):
        run_evaluation(env, 4)


def test_evaluate_drops_environment_without_valid_episodes(capsys):
    env = FixedLengthEnv([2, 3, 5], "reward", is_faulty=lambda _: torch.arange(3) == 0)
    summary = run_evaluation(env, 6).summarize()
    assert (summary["episodes"], summary["invalid_episodes"], summary["return_mean"]) == (4, 20, 4)
    assert "Dropped environments: 1" in capsys.readouterr().err


@pytest.mark.parametrize("field", [None, "reward"])
def test_evaluate_raises_at_timeout_of_one_episode(field):
    assert run_evaluation(FixedLengthEnv([30], field), 3).compute_mean("length") == 30
    env = FixedLengthEnv([1, inf], field)
    with pytest.raises(UserError, match=r"not ended after 30 steps\. Remedy\."):
        run_evaluation(env, 2)
    assert env.step_count == 30


def test_evaluate_never_sends_nan_action():
    env = FixedLengthEnv([3])
    with pytest.raises(DivergenceError, match="policy returns NaN"):
        run_evaluation(env, 1, lambda observations, resets: observations[:, :2] * nan)
    assert env.step_count == 0


def test_evaluate_rejects_unknown_metric_at_first_step():
    env = FixedLengthEnv([10])
    with pytest.raises(UserError, match=r"task\.metric 'scores'\. Did you mean score\?"):
        run_evaluation(env, 1, metric="scores")
    assert env.step_count == 1
