"""Rejects a run that cannot fit in memory, which the kernel would kill without a message."""

from __future__ import annotations

import re
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

import psutil
import torch

from ensemble_rl.agents.registry import build_network
from ensemble_rl.envs.base import EnvInfo
from ensemble_rl.errors import RunError, UserError
from ensemble_rl.runner.run_spec import RunSpec

_ADVICE = "Lower num_envs, train.params.config.horizon_length or train.params.network.mlp.units."
# The messages of torch on a CPU, of torch on a GPU, and of Warp.
_OUT_OF_MEMORY_PATTERN = re.compile("can't allocate memory|out of memory|Failed to allocate")
_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
# The value, its gradient, Adam's two moments and a copy for matrix multiplications.
_BYTES_PER_PARAMETER = 20
# Rewards, values, targets, indices and episode sums, in units of one float32.
_SCALARS_PER_SAMPLE = 40


def require_free_memory(spec: RunSpec, env_info: EnvInfo, simulator_bytes: int = 0) -> None:
    """Compare free memory with a lower bound of the run's use, so that no feasible run fails."""
    device = torch.device(spec.agent_settings.device)
    required_bytes = _estimate_learner_bytes(spec, env_info)
    if device.type == "cpu":
        required_bytes += simulator_bytes
    free_bytes = _get_free_bytes(device)
    if required_bytes > free_bytes:
        raise UserError(
            f"With {_format_sizes(spec)}, this run needs at least {required_bytes / 1e9:,.1f} GB "
            f"on {device}, which has {free_bytes / 1e9:,.1f} GB free.\n{_ADVICE}"
        )


@contextmanager
def translate_out_of_memory(spec: RunSpec) -> Iterator[None]:
    """Convert a failed allocation to a `RunError` that names the settings to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY_PATTERN.search(str(error))):
            raise
        raise RunError(f"Out of memory with {_format_sizes(spec)}.\n{_ADVICE}") from None


def _estimate_learner_bytes(spec: RunSpec, env_info: EnvInfo) -> int:
    """Return the size of the networks, their optimizers and one rollout."""
    settings = spec.agent_settings
    params = spec.resolved_config["train"]["params"]
    num_observations = env_info["observation_space"].shape[0]
    num_actions = env_info["action_space"].shape[0]
    with torch.device("meta"):
        network = build_network(params, num_observations, num_actions)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    network_bytes = _BYTES_PER_PARAMETER * settings.network_count * parameter_count

    input_size = num_observations + env_info.get("privileged", 0)
    sample_bytes = 4 * (input_size + 2 * num_actions + _SCALARS_PER_SAMPLE)
    lstm_state = network.create_initial_state(1)
    state_bytes = sum(tensor.numel() * tensor.element_size() for tensor in lstm_state)
    step_count = 1 if spec.run_settings.test else settings.horizon_length
    state_count = step_count // settings.seq_length + 1
    return network_bytes + spec.num_envs * (step_count * sample_bytes + state_count * state_bytes)


def _format_sizes(spec: RunSpec) -> str:
    return f"num_envs={spec.num_envs} and horizon_length={spec.agent_settings.horizon_length}"


def _get_free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limit = _CGROUP_LIMIT_PATH.read_text().strip() if _CGROUP_LIMIT_PATH.exists() else "max"
    free_bytes = psutil.virtual_memory().available
    return free_bytes if limit == "max" else min(free_bytes, int(limit))
