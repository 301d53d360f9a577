import pytest

from ensemble_rl.errors import UserError
from tests.support.agents import read_events, train_iterations
from tests.support.fixed_success_env import FixedSuccessEnv


def test_fitness_uses_only_episodes_of_one_curriculum_stage(make_epo):
    env = FixedSuccessEnv([9, 9, 9, 9, 9])
    env.stage = 9
    agent = make_epo(env, fitness_episodes=16, warm_up=5)
    train_iterations(agent, 2)

    # DexPBT's objective would be 0.7 + 0.01 * successes, whose range of 4% triggers no step.
    env.stage = 10
    env.successes = [3, 4, 1, 3, 3]
    # The new stage is measured from the end of rollout 3, and each rollout has 8 episodes.
    assert "policies/fitness/0" not in train_iterations(agent, 3)
    assert not read_events(agent)
    train_iterations(agent)
    (event,) = read_events(agent)
    assert event["replaced"] == 2
    assert event["fitness"] == [3, 4, 1, 3]


def test_fitness_of_replaced_policy_requires_full_episode_in_every_environment(make_epo):
    env = FixedSuccessEnv([6, 1, 9, 4, 0], episode_length=2)
    env.episode_lengths[4] = 20  # One environment of follower 1 is done at steps 20, 40 and 60.
    agent = make_epo(env, interval=99)
    train_iterations(agent, 3)
    assert [event["iteration"] for event in read_events(agent)] == [3]

    # The replacement is at step 24, so the episode that ends at step 40 does not count.
    env.successes[1] = 7
    for _ in range(4):
        assert "policies/fitness/1" not in train_iterations(agent)
    assert train_iterations(agent)["policies/fitness/1"] == 7


def test_fitness_is_return_if_task_reports_no_successes(make_agent):
    agent = make_agent(
        "EPO", num_policies=4, mini_epochs=1, games_to_track=20, fitness={"episodes": 20}
    )
    metrics = train_iterations(agent, 8)
    assert metrics["policies/fitness/2"] == agent.episodes.compute_means(2)["return"]


def test_fitness_rejects_unknown_metric(make_agent):
    agent = make_agent("EPO", num_policies=4, fitness={"measure": "lifted"})
    with pytest.raises(UserError, match="auto, length, return"):
        train_iterations(agent)
