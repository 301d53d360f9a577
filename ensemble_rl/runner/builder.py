"""Builds the agent or the player of a `RunSpec`, through the Runner of rl-games."""

from __future__ import annotations

import copy
import io
from contextlib import contextmanager, redirect_stdout
from typing import Callable, Iterator, TypeVar

from rl_games.torch_runner import Runner

from ensemble_rl.agents.base import BaseAgent
from ensemble_rl.agents.player import LeaderPlayer
from ensemble_rl.agents.registry import AGENT_CLASSES
from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.envs.base import VecEnv
from ensemble_rl.errors import UserError
from ensemble_rl.models.asymmetric import AsymmetricActorCritic
from ensemble_rl.models.base import Network
from ensemble_rl.models.warm_start import load_policies
from ensemble_rl.runner.run_spec import RunSpec
from ensemble_rl.utils import distributed
from ensemble_rl.utils.seeding import seed_generators
from ensemble_rl.utils.state_dict import StateDict, require_checkpoint_keys

AgentOrPlayer = TypeVar("AgentOrPlayer", BaseAgent, LeaderPlayer)


def register_agents(runner: Runner) -> None:
    """Register the agents for the `params` of cfg/train.

    `ensemble_rl.register` is the equivalent for `params` in the format of rl-games.
    """
    for name, agent_class in AGENT_CLASSES.items():
        runner.algo_factory.register_builder(name, agent_class)
        runner.player_factory.register_builder(name, LeaderPlayer)


def build_agent(spec: RunSpec, env: VecEnv) -> BaseAgent:
    """Build the agent with the checkpoint's weights, or with its full state if the run resumes."""
    agent = _build_with_runner(spec, env, _create_agent)
    _load_weights(spec, agent)
    if spec.checkpoint and not spec.is_resumed:
        _apply_initial_log_std(spec, agent)
    agent.run_config = spec.checkpoint_config
    if spec.is_resumed and spec.checkpoint:
        agent.set_full_state_weights({**spec.checkpoint, "env_state": spec.env_state})
    return agent


def build_player(spec: RunSpec, env: VecEnv) -> LeaderPlayer:
    """Build the player with the checkpoint's weights."""
    player = _build_with_runner(spec, env, Runner.create_player)
    _load_weights(spec, player)
    return player


def require_loadable_checkpoint(spec: RunSpec, env: VecEnv) -> None:
    """Raise if `build_agent` could not load the checkpoint. Unlike it, this creates no file."""
    if spec.is_resumed:
        build_player(spec, env)
    elif spec.checkpoint:
        network = _build_with_runner(spec, env, Runner.create_player).model
        critic = None
        num_privileged = env.get_env_info().get("privileged", 0)
        if num_privileged:
            settings = spec.agent_settings.central_value_config
            critic = AsymmetricActorCritic(
                network, num_privileged, settings.network, settings.normalize_input
            ).critic
        with _explain_mismatch(spec, spec.checkpoint), require_checkpoint_keys():
            load_policies(network, critic, spec.checkpoint)


def _create_agent(runner: Runner) -> BaseAgent:
    return runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)


def _build_with_runner(
    spec: RunSpec, env: VecEnv, create: Callable[[Runner], AgentOrPlayer]
) -> AgentOrPlayer:
    with redirect_stdout(io.StringIO()):  # The constructors of rl-games print debug messages.
        runner = Runner()
        register_agents(runner)
        runner.load(copy.deepcopy(spec.resolved_config["train"]))
        # The Runner treats seed 0 as no seed.
        seed_generators(distributed.get_rank_seed(spec.seed))
        runner.params["config"].update(
            vec_env=env, env_info=env.get_env_info(), num_actors=spec.num_envs
        )
        return create(runner)


def _load_weights(spec: RunSpec, instance: BaseAgent | LeaderPlayer) -> None:
    if spec.checkpoint:
        with _explain_mismatch(spec, spec.checkpoint):
            instance.set_weights(spec.checkpoint)


def _apply_initial_log_std(spec: RunSpec, agent: BaseAgent) -> None:
    """Replace the stored log standard deviations if the new run sets `initial_log_std`."""
    key = f"{NetworkSettings.path}initial_log_std"
    if key in spec.composition.assigned_keys | spec.composition.changed_keys:
        for network in agent.get_networks():
            if isinstance(network, Network):
                network.log_std.detach().fill_(spec.network.initial_log_std)


@contextmanager
def _explain_mismatch(spec: RunSpec, checkpoint: StateDict) -> Iterator[None]:
    """Add the checkpoint's task to a loading error, if the run has another."""
    try:
        yield
    except UserError as error:
        saved_task = checkpoint["config"]["task"]
        saved_name = saved_task.get("id") or saved_task["name"]
        name = spec.run_settings.task.display_name
        if saved_name != name:
            raise UserError(f"The checkpoint is from {saved_name}, not {name}. {error}") from None
        raise
