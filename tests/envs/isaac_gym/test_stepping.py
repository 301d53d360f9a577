"""IsaacGymEnv on the stand-in, whose observations are [episode number, step number, ...]."""

from collections import deque

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.errors import UserError
from ensemble_rl.rollout.storage import gather_rows
from ensemble_rl.runner.builder import build_agent
from ensemble_rl.runs import checkpoints
from tests.support.commands import SMALL_NETWORK

SHORT_EPISODES = "task.env.episodeLength=7"
KUKA = "task=AllegroKukaReorientation"


def run_random_steps(env, step_count):
    env.reset()
    return [env.step(torch.rand(24, 2) * 2 - 1) for _ in range(step_count)]


def collect_tensors(value):
    """Return the tensors in nested tuples and dictionaries."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, float):
        return []
    children = value.values() if isinstance(value, dict) else value
    return [tensor for child in children for tensor in collect_tensors(child)]


@pytest.mark.parametrize("task", [KUKA, "task=ShadowHand", "task=Humanoid"])
def test_gradient_includes_exactly_within_episode_transitions(build_env, task):
    spec, env = build_env(
        task, "train=CPO", SHORT_EPISODES, *SMALL_NETWORK, "train.params.config.horizon_length=8"
    )
    agent = build_agent(spec, env)
    agent.init_tensors()
    rollout = agent.rollout
    compute_loss = agent.algorithm.compute_loss
    trained_rows = []

    def record_trained_rows(batch, prediction, log_prob):
        losses, metrics = compute_loss(batch, prediction, log_prob)
        rows = rollout.get_sequence_rows(batch.sequences.starts)
        losses.register_hook(lambda weights: trained_rows.append(rows[weights != 0]))
        return losses, metrics

    agent.algorithm.compute_loss = record_trained_rows
    for _ in range(3):
        trained_rows.clear()
        agent.train_epoch()
        episode_numbers = rollout.observations[..., 0]
        within_episode = (episode_numbers[:-1] == episode_numbers[1:]).flatten()
        assert 0.6 < within_episode.float().mean() < 0.9
        assert torch.equal(torch.cat(trained_rows).unique(), within_episode.nonzero()[:, 0])
        # The LSTM state is reset at an episode's first observation.
        assert gather_rows(rollout.resets[1:], (~within_episode).nonzero()[:, 0]).all()


@pytest.mark.parametrize(("task", "first_step"), [(KUKA, 1), ("task=Humanoid", 0)])
def test_reset_starts_new_episode_in_every_environment(build_env, task, first_step):
    _, env = build_env(task)
    assert (env.reset()[:, :2] == torch.tensor([1.0, first_step])).all()
    previous = run_random_steps(env, 4)[-1][0]
    observations = env.reset()
    assert torch.equal(observations[:, 0], previous[:, 0] + 1)
    assert (observations[:, 1] == first_step).all()


def test_step_results_are_not_modified_by_later_steps(build_env):
    _, env = build_env(KUKA, SHORT_EPISODES)
    results = collect_tensors(run_random_steps(env, 5)[-1])
    copies = [tensor.clone() for tensor in results]
    for _ in range(7):
        env.step(torch.zeros(24, 2))
    assert_close(results, copies, atol=0, rtol=0)


def test_step_clips_actions_and_returns_boolean_dones_without_states(build_env):
    _, env = build_env(KUKA)
    observations, _, dones, _ = env.step(torch.tensor([[-3.0, 0.5]]).repeat(24, 1))
    assert (env.task.actions == torch.tensor([-1, 0.5])).all()
    assert observations.shape == (24, 5)
    assert dones.dtype == torch.bool
    assert env.get_env_info()["observation_space"].shape == (5,)
    assert env.get_number_of_agents() == 1


def test_time_out_includes_terminal_observation(build_env):
    _, env = build_env("task=Humanoid", SHORT_EPISODES)
    steps = run_random_steps(env, 30)
    truncated_lengths = torch.cat(
        [info["final_observation"][info["time_outs"], 1] for *_, info in steps]
    )
    episode_lengths = torch.cat([observations[dones, 1] for observations, _, dones, _ in steps])
    assert (truncated_lengths == 6).all()
    assert 0 < len(truncated_lengths) == (episode_lengths == 6).sum() < len(episode_lengths)


def test_task_that_resets_in_terminal_step_keeps_every_transition_and_its_time_outs(build_env):
    _, env = build_env("task=Humanoid", SHORT_EPISODES)
    task = env.task
    late_step = task.step

    def step_like_anymal_terrain(actions):
        task.reset_buf.zero_()
        _, rewards, reset_flags, extras = late_step(actions)
        task.reset_idx(reset_flags != 0)
        task.obs_buf[:, 1] = task.progress_buf
        return task.reset(), rewards, reset_flags, {"time_outs": extras["time_outs"] * 0}

    task.step = step_like_anymal_terrain
    lengths = torch.zeros(24)
    outcomes = set()
    for observations, _, dones, info in run_random_steps(env, 30):
        lengths += 1
        assert not info["invalid"].any()
        assert (info["final_observation"][info["time_outs"], 1] == 5).all()
        outcomes.update(zip((lengths[dones] == 6).tolist(), info["time_outs"][dones].tolist()))
        assert torch.equal(observations[:, 1], lengths.masked_fill_(dones, 0))
    assert outcomes == {(True, True), (False, False)}


@pytest.mark.parametrize(("task", "expected"), [("ShadowHand", True), ("Ant", False)])
def test_only_known_tasks_are_staggered(build_env, task, expected):
    spec, env = build_env(f"task={task}", "train=PPO", "task.env.episodeLength=64", *SMALL_NETWORK)
    env.task.failure_rate = 0
    agent = build_agent(spec, env)
    agent.init_tensors()
    agent.collect()
    agent.collect()
    assert (len(env.task.progress_buf.unique()) > 1) == expected


def test_kuka_time_limit_is_termination(build_env):
    _, env = build_env(KUKA, SHORT_EPISODES)
    *_, info = run_random_steps(env, 7)[-1]
    assert "time_outs" not in info


@pytest.mark.parametrize("task", [KUKA, "task=ShadowHand"])
def test_successes_are_tracked_per_policy(build_env, task):
    spec, env = build_env(task, "train=SAPG", "num_policies=3", SHORT_EPISODES, *SMALL_NETWORK)
    env.task.failure_rate = 0
    compute_reward = env.task.compute_reward

    def compute_reward_with_successes_in_middle_block():
        env.task.error = torch.tensor([9.0, 0, 9]).repeat_interleave(8)
        return compute_reward()

    env.task.compute_reward = compute_reward_with_successes_in_middle_block
    agent = build_agent(spec, env)
    agent.init_tensors()
    scalars = agent.train_epoch().scalars
    assert [agent.episodes.compute_means(policy)["successes"] for policy in range(3)] == [0, 6, 0]
    assert "task/successes" not in scalars  # The task's own value averages over all blocks.
    pooled_tag = "task/true_objective_max" if task == KUKA else "task/consecutive_successes"
    assert scalars[pooled_tag] == pytest.approx(5 if task == KUKA else 2)


def test_franka_stack_episode_that_ends_before_time_limit_is_a_success(build_env):
    _, env = build_env("task=FrankaCubeStack", SHORT_EPISODES)
    outcomes = set()
    for _, _, dones, info in run_random_steps(env, 30):
        clocks = info["final_observation"][dones, 1]
        outcomes.update(zip((clocks < 6).tolist(), info["episode"]["successes"][dones].tolist()))
    assert outcomes == {(True, 1), (False, 0)}


def test_reward_terms_sum_to_episode_return(build_env):
    spec, env = build_env(KUKA, "train=PPO", SHORT_EPISODES, *SMALL_NETWORK)
    agent = build_agent(spec, env)
    agent.init_tensors()
    agent.train_epoch()
    agent.train_epoch()
    means = agent.episodes.compute_means(0)
    assert means["reward_alive"] == means["length"]
    assert means["reward_alive"] + means["reward_error"] == pytest.approx(means["return"], abs=1e-5)
    assert env.task.total_train_env_frames == 24 * 16


def test_env_state_round_trips_through_checkpoint(build_env, tmp_path):
    _, env = build_env("task=Ant")
    state = {"level": np.float32(0.5), "ranges": [np.arange(3.0), (torch.ones(2), None)]}
    restored = []
    env.task.get_env_state = lambda: state
    env.task.set_env_state = restored.append
    checkpoints.save_checkpoint(tmp_path / "a.pth", {"env_state": env.get_env_state()})
    env.set_env_state(torch.load(tmp_path / "a.pth", weights_only=True)["env_state"])
    (restored_state,) = restored
    assert restored_state.keys() == state.keys()
    assert restored_state["level"] == 0.5
    array, (tensor, none_value) = restored_state["ranges"]
    assert isinstance(array, np.ndarray)
    assert array.tolist() == [0, 1, 2]
    assert tensor.tolist() == [1, 1]
    assert none_value is None


def test_constructor_rejects_unserializable_env_state(build_env, monkeypatch):
    monkeypatch.setattr("isaacgymenvs.tasks.VecTask.get_env_state", lambda self: {"a": deque()})
    with pytest.raises(UserError, match="contains a deque"):
        build_env("task=Ant")


def test_states_are_privileged_observations_except_in_kuka_tasks(build_env, monkeypatch):
    assert build_env(KUKA)[1].get_env_info()["privileged"] == 0
    monkeypatch.setattr("isaacgymenvs.tasks.base.VecTask.num_states", 3)
    spec, env = build_env("task=ShadowHand", "train=SAPG", *SMALL_NETWORK)
    agent = build_agent(spec, env)
    agent.init_tensors()
    assert agent.train_epoch().scalars["losses/cval_loss"] > 0
    assert agent.model.num_observations == 5
    assert agent.rollout.observations.shape[2] == 8


def test_environment_with_nan_observation_is_reset(build_env):
    spec, env = build_env("task=Humanoid", "train=PPO", *SMALL_NETWORK)
    agent = build_agent(spec, env)
    agent.init_tensors()
    task = env.task
    task.failure_rate = 0
    task.obs_buf[7, 4] = torch.nan
    task.reset_buf.zero_()
    reset_idx = task.reset_idx

    def reset_and_clear_nan(mask):
        reset_idx(mask)
        task.obs_buf[:, 4].masked_fill_(mask, 0)

    task.reset_idx = reset_and_clear_nan
    assert agent.train_epoch().scalars["faults/episodes"] == 1
    assert agent.train_epoch().scalars["faults/rows_left_out"] == 0
    assert agent.rollout.valid[:, 7].tolist() == [False] + [True] * 7
