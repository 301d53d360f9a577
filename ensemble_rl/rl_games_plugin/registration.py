"""Registers the agents with the Runner of another rl-games project."""

from __future__ import annotations

from functools import partial
from typing import Any

from rl_games.common import vecenv
from rl_games.torch_runner import Runner

from ensemble_rl.agents.base import BaseAgent
from ensemble_rl.agents.registry import AGENT_CLASSES
from ensemble_rl.envs.rl_games_env import RlGamesEnv, is_late_resetting
from ensemble_rl.rl_games_plugin.agent_config import translate_params
from ensemble_rl.rl_games_plugin.player import PluginPlayer
from ensemble_rl.utils import distributed

# If the project's file omits one of these, a restored run uses the checkpoint's value, because the
# default may have changed since it was saved.
_INHERITED_SETTINGS = (
    "normalized_value_limit",
    "kl_from",
    "value_target_steps",
    "off_policy_mixed",
    "off_policy_clip",
)


def register_agents(runner: Runner) -> None:
    """Register every agent and its player, for `params` in the format of rl-games."""
    for algo_name in AGENT_CLASSES:
        runner.algo_factory.register_builder(algo_name, partial(_build_agent, algo_name))
        runner.player_factory.register_builder(algo_name, partial(PluginPlayer, algo_name))


def _build_agent(algo_name: str, base_name: str, params: dict[str, Any]) -> BaseAgent:
    rl_games_config = params["config"]
    if rl_games_config.get("multi_gpu"):
        if rl_games_config.get("device") != "cpu":
            rl_games_config["device"] = distributed.get_local_gpu()
        distributed.init_process_group(rl_games_config["device"])
    translated_params = translate_params(algo_name, params)
    config = {
        **rl_games_config,
        **translated_params["config"],
        "reward_shaper": rl_games_config["reward_shaper"],
    }
    if config.get("env_info") is None:
        config["vec_env"] = vecenv.create_vec_env(
            rl_games_config["env_name"],
            rl_games_config["num_actors"],
            **rl_games_config.get("env_config", {}),
        )
        config["env_info"] = config["vec_env"].get_env_info()
    has_central_value = bool(rl_games_config.get("central_value_config"))
    config["adapter"] = RlGamesEnv(
        config["vec_env"],
        config["env_info"],
        rl_games_config["features"]["observer"],
        config["device"],
        clips_actions=rl_games_config.get("clip_actions", True),
        has_critic=has_central_value,
        resets_late=is_late_resetting(rl_games_config, config["vec_env"]),
    )

    agent = AGENT_CLASSES[algo_name](base_name, {**params, **translated_params, "config": config})
    agent.run_config = {"train": {"params": translated_params}}
    agent.inherited_settings = [
        key for key in _INHERITED_SETTINGS if key in config and key not in rl_games_config
    ]
    # The project's scripts expect the file name that rl-games uses.
    agent.best_checkpoint_name = rl_games_config["name"]
    agent.has_central_value = has_central_value
    # Otherwise the Runner would wrap the whole model, which renames its parameters.
    rl_games_config["torch_compile"] = False
    return agent
