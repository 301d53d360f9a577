"""Resolves command-line arguments into a validated `RunSpec`, before anything is built."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

import torch
from omegaconf import DictConfig

from ensemble_rl.agents.registry import get_agent_class
from ensemble_rl.config.compose import Composition, compose_run, get_text_argument, to_dict
from ensemble_rl.config.dotted_keys import resolve_key
from ensemble_rl.config.file_records import RECORDS_KEY
from ensemble_rl.config.network_compatibility import CheckpointUse, require_same_network
from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.config.ppo_settings import PPOSettings
from ensemble_rl.config.run_settings import MAX_SEED, RunSettings, read_run_settings
from ensemble_rl.config.schema import parse_settings
from ensemble_rl.config.task_kind import TaskKind, get_task_kind
from ensemble_rl.envs.factory import Hardware, select_hardware
from ensemble_rl.errors import UserError
from ensemble_rl.models.matmul import resolve_precision
from ensemble_rl.runner import resume
from ensemble_rl.runner.unused_keys import require_used_keys
from ensemble_rl.runs import checkpoints, directory
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import StateDict


@dataclass
class RunSpec:
    """The validated settings of a run, with every `auto` and every default resolved."""

    arguments: Sequence[str]
    composition: Composition
    resolved_config: dict[str, Any]
    """The configuration as plain data, which config.yaml stores."""
    run_settings: RunSettings
    agent_settings: PPOSettings
    network: NetworkSettings
    hardware: Hardware
    num_envs: int
    num_envs_is_default: bool
    checkpoint_path: Path | None
    checkpoint: StateDict | None
    env_state: dict[str, Any] | None
    """The checkpoint's curriculum, if this run inherits it."""
    is_resumed: bool
    """Whether `checkpoint` is the last checkpoint of this same run."""

    @property
    def config(self) -> DictConfig:
        """The configuration with its interpolations."""
        return self.composition.config

    @property
    def checkpoint_config(self) -> dict[str, Any]:
        """The `config` of this run's checkpoints.

        It is unresolved, so that a run that starts from it uses its own device and sizes.
        """
        config = to_dict(self.config, resolve=False)
        config["train"]["params"]["network"] = self.run_settings.train.params.network
        return {**config, RECORDS_KEY: self.composition.file_records}

    @property
    def seed(self) -> int:
        return self.run_settings.train.params.seed

    @property
    def run_directory(self) -> Path:
        return Path(self.agent_settings.train_dir, self.agent_settings.full_experiment_name)

    @property
    def opens_viewer(self) -> bool:
        return _opens_viewer(self.run_settings, self.hardware)

    def format_summary(self) -> str:
        """Return the table that is printed at the start of a run."""
        task_name = self.run_settings.task.display_name
        rows = {
            "Task": f"{task_name}, {self.run_settings.train.name}, seed {self.seed}",
            "Simulator": f"{self.hardware.sim} on {self.hardware.sim_device}",
            "Device": self.agent_settings.device,
            "Precision": self.agent_settings.precision,
            "Network": self._format_network(),
        }
        if self.run_settings.test:
            rows["Evaluating"] = self._format_player()
        else:
            rows["Policies"] = self._format_blocks()
            if self.run_settings.multi_gpu:
                rows["Ranks"] = f"{distributed.get_world_size()}, each with that many environments"
            rows["Directory"] = str(self.run_directory)
        if self.checkpoint and self.is_resumed:
            rows["Resuming"] = f"after iteration {self.checkpoint['epoch']:,}"
        elif self.checkpoint_path:
            rows["Checkpoint"] = str(self.checkpoint_path)
        edited_keys = sorted(self.composition.edited_keys & self.composition.changed_keys)
        if edited_keys:
            edits = (f"{key}={resolve_key(self.resolved_config, key)}" for key in edited_keys)
            rows["File edits"] = ", ".join(edits)
        return "\n".join(f"{label:<12}{text}" for label, text in rows.items())

    def _format_network(self) -> str:
        mlp = "MLP " + "-".join(map(str, self.network.mlp.units))
        rnn = self.network.rnn
        if not (rnn and rnn.units):
            return mlp
        return f"LSTM {rnn.units}, {mlp}" if rnn.before_mlp else f"{mlp}, LSTM {rnn.units}"

    def _format_player(self) -> str:
        player = self.agent_settings.player
        policy = "the leader" if player.policy is None else f"policy {player.policy}"
        action_kind = "mean" if player.deterministic else "sampled"
        return f"{policy}'s {action_kind} actions in {self.num_envs:,} environments"

    def _format_blocks(self) -> str:
        num_policies = self.agent_settings.num_policies
        block_size, remainder = divmod(self.num_envs, num_policies)
        sizes = f"{block_size:,}-{block_size + 1:,}" if remainder else f"{block_size:,}"
        device = "CPU" if self.hardware.sim_device == "cpu" else "GPU"
        suffix = f" (the {device} default)" if self.num_envs_is_default else ""
        return f"{num_policies} x {sizes} = {self.num_envs:,} environments{suffix}"


def resolve_run_spec(arguments: Sequence[str]) -> RunSpec:
    """Compose and validate the run. With `multi_gpu=True`, also join the process group."""
    composition, checkpoint_path, checkpoint, is_resumed = _compose(arguments)
    config = composition.config
    requested = read_run_settings(to_dict(config))
    is_gymnasium = get_task_kind(config.task) is TaskKind.GYMNASIUM
    hardware = select_hardware(
        requested.sim, requested.sim_device, requested.rl_device, is_gymnasium, requested.multi_gpu
    )
    require_used_keys(composition, requested, hardware, is_resumed)
    if requested.multi_gpu:
        distributed.init_process_group(hardware.rl_device)
    elif distributed.is_torchrun_launch():
        raise UserError("torchrun has started several processes. Add multi_gpu=True.")

    # These write to `config`, so that config.yaml and the checkpoints record the actual values.
    _resolve_hardware(config, requested, hardware)
    _resolve_seed_and_directory(config, requested)
    _resolve_sizes(composition, requested, hardware)

    resolved_config = to_dict(config)
    if checkpoint and checkpoint_path and is_resumed:
        resume.require_same_run(resolved_config, checkpoint["config"], checkpoint_path.parents[1])
    run = read_run_settings(resolved_config)
    learner, num_envs = _read_learner_settings(run)
    learner.require("device", learner.device == hardware.rl_device, "set through rl_device")
    network = NetworkSettings.read(run.train.params.network)
    learner.check_network(network)
    if checkpoint:
        use = CheckpointUse.EVALUATION if run.test else CheckpointUse.WARM_START
        require_same_network(
            checkpoint, resolved_config, CheckpointUse.RESUME if is_resumed else use
        )
    return RunSpec(
        arguments=arguments,
        composition=composition,
        resolved_config=resolved_config,
        run_settings=run,
        agent_settings=learner,
        network=network,
        hardware=hardware,
        num_envs=num_envs,
        num_envs_is_default=requested.num_envs is None and num_envs == run.num_envs,
        checkpoint_path=checkpoint_path,
        checkpoint=checkpoint,
        env_state=checkpoint
        and _get_inherited_curriculum(checkpoint, run, composition, is_resumed),
        is_resumed=is_resumed,
    )


def _compose(arguments: Sequence[str]) -> tuple[Composition, Path | None, StateDict | None, bool]:
    """Return the composition, the checkpoint's path and contents, and whether the run resumes."""
    path = resume.find_checkpoint_to_resume(arguments)
    is_resumed = path is not None
    checkpoint_argument = get_text_argument(arguments, "checkpoint")
    if checkpoint_argument and not is_resumed:
        path = directory.find_checkpoint(checkpoint_argument)
    checkpoint = checkpoints.load_checkpoint(path) if path else None
    saved_config = checkpoint["config"] if checkpoint else {}
    if checkpoint and "task" not in saved_config:
        raise UserError(f"{path} comes from another rl-games project. Play it there.")
    if path and checkpoint and is_resumed:
        composition = resume.compose_resumed_run(arguments, saved_config)
        resume.restore_initial_checkpoint(composition, saved_config, path.parents[1])
        if "task.entry" in composition.changed_keys:  # Another class cannot continue the episodes.
            checkpoint["environments"] = None
        return composition, path, checkpoint, True

    composition = compose_run(arguments, saved_config)
    # These keys were read before composition, but a file can also set them.
    file_arguments = [
        f"{key}={composition.config[key]}"
        for key in ("resume", "checkpoint")
        if key not in composition.assigned_keys and composition.config[key]
    ]
    if file_arguments:
        return _compose([*arguments, *file_arguments])
    return composition, path, checkpoint, False


def _resolve_hardware(config: DictConfig, requested: RunSettings, hardware: Hardware) -> None:
    config.sim = hardware.sim
    config.sim_device = hardware.sim_device
    config.rl_device = hardware.rl_device
    config.precision = resolve_precision(requested.precision, torch.device(hardware.rl_device))
    if hardware.sim == "isaacgym" and requested.train.params.config.get("torch_compile") is None:
        # isaacgymenvs pins a version of networkx that is too old for torch's compiler.
        config.train.params.config.torch_compile = False


def _resolve_seed_and_directory(config: DictConfig, requested: RunSettings) -> None:
    if requested.seed == -1:
        config.seed = distributed.broadcast_object(random.SystemRandom().randint(0, MAX_SEED))
    if requested.train_dir.startswith("~"):
        config.train_dir = str(Path(requested.train_dir).expanduser())
    if not requested.experiment:
        prefix = re.sub(r"[/:]", "-", f"{requested.task.display_name}_{requested.train.name}")
        run_name = directory.generate_run_name(Path(config.train_dir), prefix)
        config.experiment = distributed.broadcast_object(run_name)


def _resolve_sizes(composition: Composition, requested: RunSettings, hardware: Hardware) -> None:
    config = composition.config
    device_type = torch.device(hardware.sim_device).type

    def uses_default(key: str, default_key: str) -> bool:
        """A changed default also replaces the size that a checkpoint stores."""
        is_changed = default_key in composition.changed_keys
        return getattr(requested, key) is None or (
            is_changed and key not in composition.assigned_keys
        )

    if uses_default("num_policies", "train.default_num_policies"):
        default_num_policies = requested.train.default_num_policies
        config.num_policies = min(default_num_policies, requested.num_envs or default_num_policies)
    if uses_default("num_envs", f"default_num_envs.{device_type}"):
        default_num_envs = getattr(requested.default_num_envs, device_type)
        config.num_envs = max(default_num_envs, config.num_policies)
        if requested.test:
            learner, _ = _read_learner_settings(read_run_settings(to_dict(config)))
            episode_count = 1 if _opens_viewer(requested, hardware) else learner.player.games_num
            config.num_envs = min(default_num_envs, episode_count)


def _opens_viewer(run: RunSettings, hardware: Hardware) -> bool:
    """Return whether to open MuJoCo's viewer. Isaac Gym opens its own."""
    return not run.headless and hardware.sim != "isaacgym"


def _read_learner_settings(run: RunSettings) -> tuple[PPOSettings, int]:
    """Return the agent's settings and the number of environments."""
    params = run.train.params
    schema = get_agent_class(params.algo.name).settings_class
    if not run.test:
        settings = parse_settings(schema, params.config, schema.path)
        return settings, settings.num_actors
    # Evaluation runs one policy, so the size constraints of training do not apply.
    assert run.num_envs and run.num_policies
    valid_sizes = {"num_actors": max(run.num_envs, run.num_policies), "minibatch_size": None}
    return parse_settings(schema, {**params.config, **valid_sizes}, schema.path), run.num_envs


def _get_inherited_curriculum(
    checkpoint: StateDict, run: RunSettings, composition: Composition, is_resumed: bool
) -> dict[str, Any] | None:
    """Return `env_state`, unless the task differs or the run sets the curriculum's start."""
    # A run is often resumed with its original command, which must not restart the curriculum.
    keys = composition.changed_keys | (set() if is_resumed else composition.assigned_keys)
    is_restarted = any(f"task.env.{key}" in keys for key in run.task.curriculum_keys)
    is_same_task = checkpoint["config"]["task"]["name"] == run.task.name
    return checkpoint["env_state"] if is_same_task and not is_restarted else None
