"""Refuses the arguments that a run would accept and never read."""

from __future__ import annotations

import torch

from ensemble_rl.agents.registry import get_agent_class
from ensemble_rl.config import published
from ensemble_rl.config.capo_settings import CAPOSettings
from ensemble_rl.config.compose import Composition
from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.config.run_settings import RunSettings
from ensemble_rl.envs.factory import Hardware
from ensemble_rl.errors import UserError

_FILE_ONLY_REASON = "only a file can set it. Use --config-dir"
_REASONS = {
    "task.isaacgym": _FILE_ONLY_REASON,
    "task.curriculum_keys": _FILE_ONLY_REASON,
    "train.family": _FILE_ONLY_REASON,
    "train.params.config.name": "experiment= names the run",
    "train.params.config.env_name": "task= selects the environment",
}


def require_used_keys(
    composition: Composition, requested: RunSettings, hardware: Hardware, is_resumed: bool
) -> None:
    """Raise if an argument changes a key that this run cannot read."""
    reasons = dict(_REASONS)
    params = requested.train.params
    schema = get_agent_class(params.algo.name).settings_class
    if issubclass(schema, CAPOSettings) and params.config.get("kl_from") == "with_off_policy":
        reasons[f"{schema.path}kl_from"] = f"train={requested.train.name} has no off-policy samples"
    for key in schema.unused_network_keys:
        reasons[NetworkSettings.path + key] = f"train={requested.train.name} does not read it"
    if requested.checkpoint:
        reasons[f"{NetworkSettings.path}orthogonal_init"] = "the weights come from the checkpoint"
    if is_resumed or ("num_policies" in composition.assigned_keys and requested.num_policies):
        reasons["train.default_num_policies"] = f"num_policies is {requested.num_policies}"
    for device_type in ("cpu", "cuda"):
        if device_type != torch.device(hardware.sim_device).type:
            reasons[f"default_num_envs.{device_type}"] = f"sim_device is {hardware.sim_device}"
        elif "num_envs" in composition.assigned_keys and requested.num_envs:
            reasons[f"default_num_envs.{device_type}"] = "num_envs overrides it"

    for key in sorted(composition.changed_keys & composition.assigned_keys):
        readers = published.find_readers(key, composition.values) or [key]
        if all(reader in reasons for reader in readers):
            raise UserError(f"{key} has no effect: {reasons[readers[0]]}.")
