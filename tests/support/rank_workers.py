"""The functions and environments that the ranks of multi-process tests run."""

import socket
import time
from itertools import count

import gymnasium
import numpy as np
import torch

from ensemble_rl.runner.builder import build_agent
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.utils import distributed
from tests.support.commands import SMALL_NETWORK, config_overrides, start_process
from tests.support.noise_env import NoiseEnv

_MLP = ["train.params.network.rnn.units=0", *config_overrides(torch_compile=False)]
_ENSEMBLE = ["num_policies=4", *config_overrides(diagnostics_interval=1)]
AGENT_ARGUMENTS = {
    "PPO": [],
    "SAPG": _ENSEMBLE,
    "EPO": [
        *_ENSEMBLE,
        *config_overrides(value_target_steps=3, off_policy_mixed=True, off_policy_clip="mu"),
    ],
    "CPO": [
        *_ENSEMBLE,
        *config_overrides(
            adversarial_reward_coef=0.1, discriminator_units=[8], target_ess_rate=0.5
        ),
    ],
    "PBT": _ENSEMBLE,
    "CAPO": [*_MLP, *config_overrides(fisher__interval=1, fisher__iterations=3)],
    "BestOfK": _MLP,
    "TRPO": [*_MLP, *config_overrides(trpo__iterations=3)],
}
_SELECTION_ARGUMENTS = {
    "EPO": config_overrides(
        evolution__warm_up=2, evolution__interval=1, evolution__spread="null", fitness__episodes=2
    ),
    "PBT": config_overrides(
        fitness__episodes=2,
        population__interval_frames=1,
        population__initial_delay_frames=1,
        population__grace_frames=1,
        population__mutation_rate=0.5,
    ),
}
_FULL_BATCH_ARGUMENTS = {
    **dict.fromkeys(("SAPG", "EPO", "CPO"), config_overrides(off_policy_blocks=3)),
    "TRPO": config_overrides(trpo__fisher_fraction=1),
}
# Pairs of an agent and a number of privileged observations. PBT's members take PPO's step. The
# central value trains on on-policy, relabeled or stacked batches, whatever the other settings are.
FULL_BATCH_CASES = [
    *((name, 0) for name in AGENT_ARGUMENTS if name != "PBT"),
    *((name, 2) for name in ("PPO", "CPO", "CAPO")),
]
_FAILURE_STEP = 10
_run_indices = count()


def start_two_ranks(function, *arguments):
    """Call `function(*arguments)` in two processes, with the variables that torchrun sets."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        _, free_port = probe.getsockname()
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port, "WORLD_SIZE": 2}
    return [
        start_process(
            function, *arguments, output=f"rank{rank}.txt", RANK=rank, LOCAL_RANK=rank, **group
        )
        for rank in range(2)
    ]


class SubsetEnv(NoiseEnv):
    """The subset `envs` of 24 environments whose outputs do not depend on the actions."""

    def __init__(self, envs, privileged):
        super().__init__(24, num_observations=5 + privileged, invalid_fraction=0.1)
        self.envs = envs
        self.privileged = privileged

    def get_env_info(self):
        space = gymnasium.spaces.Box(-np.inf, np.inf, (5,))
        return {**super().get_env_info(), "observation_space": space, "privileged": self.privileged}

    def reset(self):
        return super().reset()[self.envs]

    def step(self, actions):
        *tensors, info = super().step(actions)
        subset_info = {key: value[self.envs] for key, value in info.items()}
        return (*(tensor[self.envs] for tensor in tensors), subset_info)


def build_rank_agent(name, envs, *arguments, privileged=0):
    spec = resolve_run_spec(
        [
            "task.metric=return",
            f"train={name}",
            f"num_envs={len(envs)}",
            f"experiment=run_{next(_run_indices)}",
            f"multi_gpu={distributed.is_torchrun_launch()}",
            "rl_device=cpu",
            "precision=fp32",
            *SMALL_NETWORK,
            *config_overrides(horizon_length=8, seq_length=4, mini_epochs=2, print_stats=False),
            *AGENT_ARGUMENTS[name],
            *arguments,
        ]
    )
    return build_agent(spec, SubsetEnv(envs, privileged))


def get_agent_state(agent):
    """Return the state that all ranks share, and `first_observation`, which they do not."""
    state = agent.get_full_state_weights()
    del state["config"], state["progress"]["logger"]
    best = state["progress"]["best"]  # Only the main rank serializes snapshots.
    best.update(top_snapshot=None, candidate=best["candidate"] and best["candidate"][1:])
    state["fitness"] = agent.evolution.fitness.scores.copy() if agent.evolution else None
    state["first_observation"] = agent.rollout.observations[0, 0].clone()
    return state


def train_on_full_batches(name, envs, privileged):
    """Run two deterministic iterations, in which every optimizer step uses all samples."""
    arguments = config_overrides(minibatch_size_per_env=999, learning_rate=0.003)
    arguments += _FULL_BATCH_ARGUMENTS.get(name, [])
    agent = build_rank_agent(name, envs, *arguments, privileged=privileged)
    agent.init_tensors()
    # Each environment gets the same action noise, whichever rank it is on.
    actions = agent.rollout.actions
    generator = torch.Generator().manual_seed(1)
    actions.normal_ = lambda: actions.copy_(torch.randn(8, 24, 2, generator=generator)[:, envs])
    for _ in range(2):
        agent.update_epoch()
        scalars = agent.train_epoch().scalars
    return {**get_agent_state(agent), "scalars": scalars}


def train_every_agent():
    """Train each agent on this rank's half of every block, and save the states to rank<N>.pth."""
    distributed.init_process_group("cpu")
    envs = torch.arange(24)[distributed.get_rank() :: 2]
    states = {}
    for name in AGENT_ARGUMENTS:
        arguments = ["max_iterations=6", f"experiment={name}", *_SELECTION_ARGUMENTS.get(name, [])]
        agent = build_rank_agent(name, envs, *arguments)
        agent.train()
        states[name] = get_agent_state(agent)
    for name, privileged in FULL_BATCH_CASES:
        states[name, privileged] = train_on_full_batches(name, envs, privileged)
    torch.save(states, f"rank{distributed.get_rank()}.pth")


class FailingEnv(gymnasium.Env):
    """Raises at step `_FAILURE_STEP` on `failing_rank`, if that is given."""

    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, failing_rank=None, others_hang=False):
        self.failing_rank = failing_rank
        self.others_hang = others_hang
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        if self.step_count == _FAILURE_STEP and distributed.get_rank() == self.failing_rank:
            raise ZeroDivisionError("injected failure")
        if self.step_count == _FAILURE_STEP and self.others_hang:
            time.sleep(600)  # Like an NCCL call, which does not detect that its peer has exited.
        return np.zeros(1, np.float32), 1.0, False, True, {}


gymnasium.register("Failing-v0", FailingEnv)
