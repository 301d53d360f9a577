"""Converts the `params` of an rl-games YAML file to the format of cfg/train."""

from __future__ import annotations

from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Iterator, Mapping, cast

from omegaconf import DictConfig, OmegaConf

from ensemble_rl.agents.registry import get_agent_class
from ensemble_rl.config.compose import compose_config, to_dict
from ensemble_rl.config.files import list_choices
from ensemble_rl.config.isaac_gym import BASE_TASK
from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.config.ppo_settings import PPOSettings
from ensemble_rl.config.schema import parse_settings
from ensemble_rl.errors import UserError, build_unknown_value_error
from ensemble_rl.rl_games_plugin.network_config import translate_network
from ensemble_rl.rl_games_plugin.validation import require_supported_values

# The defaults of rl-games that differ from those of cfg/train.
_RL_GAMES_DEFAULTS = {
    "device": "cuda:0",
    "max_frames": -1,
    "seq_length": 4,
    "normalize_value": False,
    "bounds_loss_coef": 0.0,
    "truncate_grads": False,
    "save_frequency": 0,
    "save_best_after": 100,
}
_RL_GAMES_CENTRAL_VALUE_DEFAULTS = {
    "e_clip": 0.2,
    "truncate_grads": False,
    "grad_norm": 1,
    "weight_decay": 0,
}
# The settings of rl-games that are supported at only one value.
_SUPPORTED_VALUES = {
    "ppo": True,
    "zero_rnn_on_done": True,
    "is_train": True,
    "normalize_rms_advantage": False,
    "schedule_entropy": False,
    "use_action_masks": False,
    "self_play": False,
    "self_play_config": None,
    "population_based_training": False,
    "epochs_between_resets": 0,
    "max_steps": -1,
}
_CONSTANT_SCHEDULES = (None, "None", "none", "identity", "constant")
_MIN_BLOCK_SIZE = 6
# The Runner and the player read the first two, and the third is translated separately.
_UNCOPIED_KEYS = ("reward_shaper", "player", "central_value_config")


def translate_params(algo_name: str, rl_games_params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated sections `algo`, `network` and `config`, as plain data."""
    rl_games_config = rl_games_params["config"]
    model = rl_games_params.get("model", {})
    require_supported_values(model, "model", {"name": "continuous_a2c_logstd"})
    require_supported_values(rl_games_config, "config", _SUPPORTED_VALUES)
    features = rl_games_config["features"]
    require_supported_values(features, "config.features", {"soft_augmentation": None})
    schema = get_agent_class(algo_name).settings_class
    defaults = _compose_train_defaults(algo_name)
    with _rename_keys_in_errors():
        network = translate_network(
            rl_games_params["network"], defaults["params"]["network"], schema.has_stacked_network
        )
        config = _translate_config(rl_games_config, defaults, schema)
        settings = parse_settings(schema, config, schema.path)
        if "stock" not in network:
            settings.check_network(NetworkSettings.read(network))
    return {"algo": {"name": algo_name}, "network": network, "config": config}


def _compose_train_defaults(algo_name: str) -> dict[str, Any]:
    train_name = next(name for name in list_choices("train") if name.lower() == algo_name)
    arguments = [f"train={train_name}", f"task={BASE_TASK}", "task.name=none", "sim=mujoco"]
    return to_dict(compose_config(arguments).train)


def _translate_config(
    rl_games_config: Mapping[str, Any], train_defaults: Mapping[str, Any], schema: type[PPOSettings]
) -> dict[str, Any]:
    defaults = train_defaults["params"]["config"]
    for key in rl_games_config.keys() - defaults.keys():
        # rl-games allows extra keys for the project's own code, so only likely typos are errors.
        if key != "env_info" and get_close_matches(key, defaults, cutoff=0.9):
            raise build_unknown_value_error("key", f"params.config.{key}", defaults)
    explicit = {
        key: rl_games_config[key]
        for key in defaults
        if key in rl_games_config and key not in _UNCOPIED_KEYS
    }
    num_envs = rl_games_config["num_actors"]
    max_policies = max(_MIN_BLOCK_SIZE, num_envs // _MIN_BLOCK_SIZE)
    derived = {
        "num_policies": min(train_defaults["default_num_policies"], num_envs, max_policies),
        "precision": "auto" if rl_games_config.get("mixed_precision") else "fp32",
        # The default of rl-games, if the agent supports it.
        "schedule_type": "legacy" if "legacy" in schema.schedule_types else "standard",
        "reward_shaper": {"scale_value": rl_games_config["reward_shaper"].scale_value},
    }
    central_value = _translate_central_value(
        rl_games_config.get("central_value_config"), defaults["central_value_config"]
    )
    merged = OmegaConf.merge(defaults, _RL_GAMES_DEFAULTS, derived, explicit)
    config = to_dict(cast(DictConfig, merged))
    config["central_value_config"] = central_value  # Its network replaces the default one.
    config["bounds_loss_coef"] = config["bounds_loss_coef"] or 0.0
    config["full_experiment_name"] = config["full_experiment_name"] or ""
    return _normalize_lr_schedule(config)


def _translate_central_value(
    section: Mapping[str, Any] | None, defaults: dict[str, Any]
) -> dict[str, Any]:
    if not section:
        return defaults
    path = "config.central_value_config"
    require_supported_values(section, path, {"mixed_precision": False})
    require_supported_values(section.get("model", {}), f"{path}.model", {"name": "central_value"})
    explicit = {key: section[key] for key in defaults if key in section}
    # Isaac Lab's files request an adaptive rate, which rl-games also treats as constant here.
    if explicit.get("lr_schedule") == "adaptive":
        explicit["lr_schedule"] = "constant"
    return _normalize_lr_schedule({**defaults, **_RL_GAMES_CENTRAL_VALUE_DEFAULTS, **explicit})


def _normalize_lr_schedule(section: dict[str, Any]) -> dict[str, Any]:
    is_constant = section["lr_schedule"] in _CONSTANT_SCHEDULES
    return {**section, "lr_schedule": "constant"} if is_constant else section


@contextmanager
def _rename_keys_in_errors() -> Iterator[None]:
    """Make errors name keys as an rl-games file does."""
    try:
        yield
    except UserError as error:
        message = str(error).replace("train.params.", "params.")
        message = message.replace("num_envs", "num_actors").replace("max_iterations", "max_epochs")
        raise UserError(message) from None
