from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from ensemble_rl.cli import main
from ensemble_rl.envs.gym.factory import create_gymnasium_factory
from ensemble_rl.runner.builder import build_agent, build_player
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.environments import build_spec_and_env
from tests.support.gymnasium_tasks import get_task_id, get_task_overrides

EAGER = "train.params.config.torch_compile=False"


def create_env(task_id, num_envs, sim="gymnasium", seed=0, **options):
    """Create an adapter without Hydra, whose composition would take most of a test's time."""
    config = {
        "task": {"id": task_id, "env": options},
        "sim": sim,
        "num_envs": num_envs,
        "rl_device": "cpu",
    }
    return create_gymnasium_factory(config)(num_envs, seed)


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize("name", ["Counter", "NextStep", "SameStep", "Disabled"])
def test_step_returns_same_transitions_in_every_autoreset_mode(name, as_dict):
    env = create_env(get_task_id(name), num_envs=2, as_dict=as_dict)
    previous = env.reset()
    # All steps run before any result is read, which detects results that alias a reused buffer.
    steps = [env.step(torch.zeros(2, 1)) for _ in range(9)]
    transitions = []
    for observations, rewards, dones, info in steps:
        assert observations.dtype == torch.float32
        assert observations.shape == (2, 4 if as_dict else 2)
        if "invalid" not in info or not info["invalid"][1]:
            successor = info["final_observation"] if dones[1] else observations
            transitions.append(
                (
                    previous[1, :2].tolist(),
                    rewards[1].item(),
                    successor[1, :2].tolist(),
                    dones[1].item(),
                    info["time_outs"][1].item(),
                )
            )
        previous = observations
    assert transitions[:7] == [
        ([1, 0], 1, [1, 1], False, False),
        ([1, 1], 2, [1, 2], True, False),
        ([2, 0], 1, [2, 1], False, False),
        ([2, 1], 2, [2, 2], False, False),
        ([2, 2], 3, [2, 3], True, True),
        ([3, 0], 1, [3, 1], False, False),
        ([3, 1], 2, [3, 2], True, False),
    ]


def test_actions_are_scaled_only_in_bounded_dimensions():
    spec, env = build_spec_and_env(
        *get_task_overrides("MixedBounds"), "train=CAPO", "num_envs=1", EAGER
    )
    agent = build_agent(spec, env)
    player = build_player(spec, env)
    agent.init_tensors()
    player.model.actor_layers[-1].bias.data[:] = torch.tensor([-0.5, 3, -7, 6])
    player.reset()
    actions = player.get_action(torch.zeros(1, 2), is_deterministic=True)
    task = env.envs[0].unwrapped
    agent.step_envs(actions)
    np.testing.assert_allclose(task.last_action, [[2.5, 0.4], [-7, 6]])
    agent.step_envs(-actions)
    np.testing.assert_allclose(task.last_action, [[7.5, -0.4], [7, 2]])
    agent.writer.close()


def test_rollout_matches_unwrapped_gymnasium_env():
    _, env = build_spec_and_env("task=Hopper-v4", "train=CAPO", "num_envs=3", "seed=5")
    reference = gymnasium.make(gymnasium.spec("Hopper-v4"))
    expected, _ = reference.reset(seed=int(np.random.SeedSequence(5).generate_state(3)[2]))
    observations = env.reset()
    episode_count = 0
    for actions in torch.randn(80, 3, 3):
        np.testing.assert_array_equal(observations[2], expected.astype(np.float32))
        observations, rewards, dones, _ = env.step(actions)
        expected, reward, terminated, _, _ = reference.step(actions[2].clamp(-1, 1).numpy())
        assert rewards[2] == np.float32(reward)
        assert dones[2] == terminated
        if terminated:
            expected, _ = reference.reset()
            episode_count += 1
    assert episode_count > 1


def test_envpool_marks_reset_steps_invalid():
    _, env = build_spec_and_env(
        "task=HalfCheetah-v4", "train=PPO", "sim=envpool", "+task.env.max_episode_steps=3"
    )
    env.reset()
    steps = [env.step(torch.ones(8, 6)) for _ in range(8)]
    flags = [
        (int(dones[0]), int(info["time_outs"][0]), int(info["invalid"][0]))
        for _, _, dones, info in steps
    ]
    assert flags == [(0, 0, 0), (0, 0, 0), (1, 1, 0), (0, 0, 1)] * 2
    # Initial joint angles are within 0.1 of zero. Three steps at full torque exceed that range.
    final_angles = steps[2][3]["final_observation"][:, :8]
    initial_angles = steps[3][0][:, :8]
    assert initial_angles.abs().max() <= 0.1 < final_angles.abs().max()


@pytest.mark.parametrize("sim", ["gymnasium", "envpool"])
def test_seed_is_reproducible_and_independent_of_adjacent_seed(sim):
    first, repeated, adjacent = (
        create_env("Hopper-v4", num_envs=8, sim=sim, seed=seed).reset() for seed in (1, 1, 2)
    )
    assert torch.equal(first, repeated)
    assert torch.cdist(first, adjacent).min() > 0


def test_reset_envs_resets_only_masked_environments():
    env = create_env(get_task_id("Counter"), num_envs=2)
    env.reset()
    env.step(torch.zeros(2, 1))
    assert env.reset_envs(torch.tensor([False, True]))[1].tolist() == [2, 0]
    assert env.step(torch.zeros(2, 1))[3]["final_observation"].tolist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    ("task", "observation_count", "action_count"),
    [
        ("Hopper", 11, 3),
        ("HalfCheetah", 17, 6),
        ("Walker2d", 17, 6),
        ("Ant", 27, 8),
        ("Humanoid", 376, 17),
        ("HumanoidStandup", 376, 17),
    ],
)
def test_task_defaults_match_capo_paper(task, observation_count, action_count, capfd):
    spec, env = build_spec_and_env(f"task={task}-v4", "train=CAPO")
    assert env.reset().shape == (8, observation_count)
    assert env.get_env_info()["action_space"].shape == (action_count,)
    published = {
        "max_frames": 4e6 if task == "Humanoid" else 1e6,
        "horizon_length": 512,
        "effective_minibatch_size": 128,
        "mini_epochs": 10,
        "learning_rate": 3e-4,
        "lr_schedule": "linear",
        "grad_norm": 0.5,
        "experts": 4,
        "warm_up_fraction": 0.1,
        "e_clip": 0.2,
    }
    assert {name: getattr(spec.agent_settings, name) for name in published} == published
    assert spec.network.mlp.units == [64, 64]
    assert spec.network.mlp.activation == "tanh"
    # MuJoCo neither prints warnings nor writes its log file.
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())


def test_ppo_uses_capo_paper_baseline_only_on_gymnasium():
    gymnasium_spec = resolve_run_spec(["task=Ant-v4", "train=PPO"])
    assert gymnasium_spec.agent_settings.experts == 1
    assert gymnasium_spec.agent_settings.horizon_length == 512
    kuka_spec = resolve_run_spec(["task=AllegroKukaThrow", "train=PPO"])
    assert kuka_spec.run_settings.train.params.algo.name == "ppo"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("task=Gymnasium", "needs an id"),
        ("task=Gymnasium task.id=CartPole-v1", "Discrete(2). These agents need continuous"),
        ("task=Gymnasium task.id=Pendulm-v1", "Did you mean: `Pendulum`"),
        ("task=Gymnasium task.id=nowhere:Task-v0", "No module named 'nowhere'"),
        ("task=Gymnasium task.id=Pendulum-v1 +task.env.gravity=3", "gravity"),
        (f"task=Gymnasium task.id={get_task_id('Image')}", "observes an image of shape (8, 8, 3)"),
        (f"task=Gymnasium task.id={get_task_id('Camera')}", "observes an image"),
        (f"task=Gymnasium task.id={get_task_id('Text')}", "not a fixed-size vector"),
        ("task=Gymnasium task.id=Custom-v0 sim=envpool", "EnvPool has no Custom-v0"),
        ("task=Ant-v4 sim=envpool +task.env.gravity=3", "gravity"),
        ("task=Ant-v4 num_envs=24576", "the maximum for Ant-v4 is 4096"),
        ("task=Ant-v4 sim=warp", "runs on sim=gymnasium"),
        ("task=Ant-v4 train=CAPO num_policies=4", "train.params.config.experts"),
        ("task=Ant-v4 train=PPO train.params.network.rnn.units=8", "SAPG with num_policies=1"),
        ("task=Ant-v4 train=CAPO train.params.config.experts=1000", "from 1 to 256"),
        ("task=Ant-v4 train=TRPO train.params.config.max_kl=null", "TRPO's step size"),
        ("task=Ant-v4 train=SAPG +train.params.network.separate=True", "only CAPO"),
    ],
)
def test_train_rejects_invalid_overrides_with_short_error(overrides, expected, capsys):
    assert main(["train", "max_iterations=1", *overrides.split()]) == 2
    errors = capsys.readouterr().err
    assert expected in errors
    assert len(errors.splitlines()) <= 3
    assert not list(Path().iterdir())
