"""The training loop and the checkpoint contents that all agents share.

rl-games constructs the agent. Its rollout, update, loop and checkpoints are replaced, for the
reasons in docs/architecture.md.
"""

from __future__ import annotations

import dataclasses
import os
from abc import abstractmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Mapping, Sequence

import torch
from rl_games.algos_torch.a2c_continuous import A2CAgent
from torch import Tensor, nn

from ensemble_rl.agents import checkpointing
from ensemble_rl.agents.saving import CheckpointSaver
from ensemble_rl.agents.warm_start import can_continue, report_warm_start
from ensemble_rl.algorithms.lr_schedule import TrainingProgress
from ensemble_rl.algorithms.optimization import Metrics
from ensemble_rl.config.network_compatibility import CheckpointUse, require_same_network
from ensemble_rl.config.ppo_settings import PPOSettings
from ensemble_rl.envs.base import StepInfo, StepResult, VecEnv, describe_interface
from ensemble_rl.errors import build_unknown_value_error
from ensemble_rl.metrics.best_policy import BestPolicy, describe_objective
from ensemble_rl.metrics.divergence_monitor import DivergenceMonitor, require_finite_weights
from ensemble_rl.metrics.episode_statistics import EpisodeStatistics
from ensemble_rl.metrics.logger import REWARD_PER_STEP_TAG, IterationResult, MetricsLogger
from ensemble_rl.metrics.progress import TrainingProgressBar
from ensemble_rl.metrics.tensorboard_writer import get_log_sizes, make_writer_synchronous
from ensemble_rl.metrics.timer import Timer
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.builder import ModelBuilder, build_actor_critic
from ensemble_rl.rendering.video_logger import VideoLogger
from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.rollout.nan_filter import FaultReport
from ensemble_rl.runs.checkpoints import decode_checkpoint, load_checkpoint, save_checkpoint
from ensemble_rl.utils import distributed
from ensemble_rl.utils.allocator import disable_heap_trimming
from ensemble_rl.utils.compilation import enable_compiler
from ensemble_rl.utils.processes import StopRequest
from ensemble_rl.utils.state_dict import EnvStateful, StateDict, Stateful, require_checkpoint_keys


class BaseAgent(A2CAgent):
    """Alternates between `collect` and `update`, and assumes nothing about stored experience.

    The attributes `model`, `optimizer`, `writer`, `vec_env`, `frame` and `epoch_num` are rl-games'.
    """

    settings_class: ClassVar[type[PPOSettings]] = PPOSettings

    model: ActorCritic
    frame: int
    epoch_num: int

    def __init__(self, base_name: str, params: dict[str, Any]) -> None:
        self.settings = settings = self.settings_class.read(params["config"])
        self._init_rl_games(base_name, params)
        self.env: VecEnv = params["config"].get("adapter", self.vec_env)
        device = torch.device(self.device)
        if device.type == "cpu":
            disable_heap_trimming()
        world_size = distributed.get_world_size()
        self.frames_per_iteration = world_size * settings.frames_per_iteration
        self.blocks = EnvBlocks(settings.num_actors, settings.num_policies, device)
        self.leader = self.blocks.leader
        """The policy that is logged and saved as the best."""

        self.episodes = EpisodeStatistics(
            self.blocks, settings.horizon_length, settings.games_to_track
        )
        self.best = BestPolicy(self.episodes, settings.games_to_track)
        self.logger = MetricsLogger(self.writer, self.episodes, settings.num_policies)
        self.divergence_monitor = DivergenceMonitor()
        self.video_logger: VideoLogger | None = None
        self.best_checkpoint_name = "best"
        self.run_config: dict[str, Any] = {}
        """The configuration that checkpoints store."""
        self.inherited_settings: Sequence[str] = ()
        """The settings that `restore` takes from the checkpoint."""
        self._last_step_info: StepInfo = {}
        self._is_collecting = False
        self._simulator_timer = Timer(self.device)
        self._pending_checkpoint: StateDict | None = None

    @staticmethod
    def build_network(params: Mapping[str, Any], num_observations: int, num_actions: int) -> Any:
        """Build this agent's network, with new weights, on the CPU."""
        return build_actor_critic(params, num_observations, num_actions)

    @abstractmethod
    def collect(self) -> FaultReport:
        """Run `horizon_length` calls of `step_envs`, and add their episodes to `episodes`."""

    @abstractmethod
    def update(self) -> Metrics:
        """Train on the collected experience."""

    @abstractmethod
    def get_networks(self) -> list[nn.Module]:
        """Return every network that is trained."""

    @abstractmethod
    def reset_all_envs(self) -> None:
        """Reset the environments before the first iteration."""

    @abstractmethod
    def state_dict(self) -> StateDict:
        """Return the networks and the optimizers, as top-level keys of a checkpoint."""

    @abstractmethod
    def load_state_dict(self, state: StateDict) -> None:
        """Restore the result of `state_dict`."""

    def train(self) -> tuple[float | None, int]:
        """Train until a limit is reached, and return the best return and the iteration count.

        A stop signal raises KeyboardInterrupt, after the current iteration has been saved. If the
        environment raises or exits, the previous iteration is saved.
        """
        enable_compiler()
        best_path = Path(self.nn_dir, f"{self.best_checkpoint_name}.pth")
        saver = CheckpointSaver(best_path, self.best, self.get_best_checkpoint, self.epoch_num)
        with StopRequest() as stop_request, distributed.monitor_ranks(), saver:
            is_new_run = not (self.epoch_num or self._pending_checkpoint)
            self.init_tensors()
            if is_new_run:  # So that a run can resume as soon as it has logged anything.
                self._save_last(saver)
                saver.wait()
            try:
                is_stopped = self._run_iterations(saver, stop_request)
            except (Exception, SystemExit):
                self._save_after_failure(saver)
                raise
            if not is_stopped:
                self.divergence_monitor.require_successful_iteration()
            saver.save_best(has_intact_weights=self.divergence_monitor.is_healthy)
            if self.epoch_num > saver.last_saved_iteration:
                self._save_last(saver)
        if is_stopped:
            raise KeyboardInterrupt
        return self.best.highest_return, self.epoch_num

    def init_tensors(self) -> None:
        """Synchronize the ranks' weights, and start the episodes or continue a checkpoint's."""
        networks = self.get_networks()
        distributed.broadcast_tensors(p for network in networks for p in network.parameters())
        self.reset_all_envs()
        self.episodes.logged_policy = self.leader
        checkpoint = self._pending_checkpoint
        self._pending_checkpoint = None
        if checkpoint:
            with require_checkpoint_keys():
                are_episodes_restored = checkpointing.load_rank_state(
                    checkpoint, self.env, self.get_env_components(), self._describe_layout()
                )
            if self.epoch_num and not are_episodes_restored:
                self.best.handle_episode_restart()
                checkpointing.report_episode_restart()
        self._objective = describe_objective(self.run_config, self.env.get_task_class())
        self.best.set_objective(self._objective)

    def train_epoch(self) -> IterationResult:
        """Run one iteration."""
        rollout_timer = Timer(self.device)
        update_timer = Timer(self.device)
        with rollout_timer:
            self._is_collecting = True
            faults = self.collect()
            self._is_collecting = False
        self._require_known_metric()
        self.frame += self.frames_per_iteration
        with update_timer:
            metrics = self.update()

        self.episodes.follow_leader(self.leader)
        metrics[REWARD_PER_STEP_TAG] = self.episodes.compute_reward_per_step(self.leader)
        scalars = _convert_to_floats(metrics)
        require_finite_weights(self.get_networks(), self.epoch_num)
        monitor = self.divergence_monitor
        scalars.update(monitor.update(self.epoch_num, self.frames_per_iteration, faults, scalars))
        scalars.update(monitor.check_overflows(self.env))
        scalars.update({f"task/{name}": float(value) for name, value in self._task_scalars.items()})
        return IterationResult(
            iteration=self.epoch_num,
            frame=self.frame,
            frames_per_iteration=self.frames_per_iteration,
            frames_per_step=self.frames_per_iteration // self.settings.horizon_length,
            scalars=scalars,
            simulator_seconds=self._simulator_timer.pop_seconds(),
            rollout_seconds=rollout_timer.pop_seconds(),
            update_seconds=update_timer.pop_seconds(),
        )

    def step_envs(self, actions: Tensor) -> StepResult:
        """Call `env.step`, with timing and video recording."""
        with self._simulator_timer:
            result = self.env.step(actions)
        self._last_step_info = result[3]
        if self.video_logger:
            self.video_logger.after_step()
        return result

    def synchronize_curriculum(self) -> None:
        """Apply the main rank's curriculum, which is based on a share of every block."""
        curriculum = self._last_step_info.get("curriculum")
        if curriculum and distributed.get_world_size() > 1:
            values = {name: float(value) for name, value in curriculum.items()}
            env_state, values = distributed.broadcast_object((self.env.get_env_state(), values))
            self._last_step_info["curriculum"] = values
            self.env.set_env_state(env_state)

    def enable_video_logging(self, interval: int, length: int) -> None:
        """Log `length` steps of the leader's first environment, every `interval` steps."""
        self.video_logger = VideoLogger(
            lambda: self.env.get_render_target(self.blocks.ranges[self.leader].start),
            self.writer,
            interval,
            length,
        )

    def update_settings(self, values: Mapping[str, Any]) -> None:
        self.settings = dataclasses.replace(self.settings, **values)

    @property
    def progress(self) -> TrainingProgress:
        """The position of the current `update` in the run."""
        final_frame = self.final_frame
        fraction = (self.frame - self.frames_per_iteration) / (final_frame or float("inf"))
        return TrainingProgress(self.epoch_num, self.frame, final_frame, fraction)

    @property
    def final_frame(self) -> int | None:
        """The frame count at which `max_iterations` or `max_frames` ends the run."""
        step = self.frames_per_iteration
        remaining = self.settings.count_remaining_iterations(self.epoch_num, self.frame, step)
        return None if remaining is None else self.frame + remaining * step

    @property
    def is_finished(self) -> bool:
        target = self.settings.score_to_win
        highest_return = self.best.highest_return
        has_reached_target = (
            target is not None and highest_return is not None and highest_return > target
        )
        return has_reached_target or self.frame == self.final_frame

    @property
    def curriculum_stage(self) -> float:
        return float(self._task_scalars.get("curriculum_stage", 0))

    def get_components(self) -> dict[str, Stateful | None]:
        """Return the objects that a checkpoint's `progress` holds, by key."""
        return {"best": self.best, "logger": self.logger}

    def get_env_components(self) -> dict[str, EnvStateful | None]:
        """Return the objects that a checkpoint holds for each rank's episodes, by key."""
        return {"episodes": self.episodes}

    def get_full_state_weights(self) -> StateDict:
        """Return a checkpoint without running episodes. docs/usage.md lists its keys."""
        sizes = (self.model.num_observations, self.actions_num)
        components = self.get_components()
        return {
            **self.state_dict(),
            "config": self.run_config,
            "interface": describe_interface(self.env.get_env_info(), *sizes),
            "epoch": self.epoch_num,
            "frame": self.frame,
            "best_score": self.best.score,
            "env_state": self.env.get_env_state(),
            "learning_rate_setting": self.settings.learning_rate,
            "progress": {key: part and part.state_dict() for key, part in components.items()},
            "environments": None,
            "logs": None,
        }

    def get_best_checkpoint(self) -> StateDict:
        """Return the contents of best.pth, which omits the ranking and its snapshots."""
        checkpoint = self.get_full_state_weights()
        checkpoint["progress"]["best"] = None
        return {**checkpoint, "best_score": self.best.latest_score}

    def set_full_state_weights(self, weights: StateDict, set_epoch: bool = True) -> None:
        """Load a checkpoint. `init_tensors` restores its running episodes."""
        if "format_version" in weights:  # rl-games' scripts pass the result of `torch.load`.
            weights = decode_checkpoint(weights)
        with require_checkpoint_keys():
            self.load_state_dict(weights)
            self.env.set_env_state(weights["env_state"])
            if not set_epoch:
                return
            self.epoch_num = weights["epoch"]
            self.frame = weights["frame"]
            checkpointing.load_progress(weights["progress"], self.get_components())
        self._pending_checkpoint = weights

    def save(self, fn: str) -> None:
        """Write `fn`.pth. As in rl-games, one rank may call this alone."""
        save_checkpoint(Path(f"{fn}.pth"), self.get_full_state_weights())

    def restore(self, fn: str, set_epoch: bool = True) -> None:
        """Continue a checkpoint. One with another ensemble size or layout starts a new run."""
        checkpoint = load_checkpoint(Path(fn))
        if not can_continue(checkpoint, self.state_dict()):
            require_same_network(checkpoint, self.run_config, CheckpointUse.WARM_START)
            self.set_weights(checkpoint)
            self.env.set_env_state(checkpoint["env_state"])
            report_warm_start(fn)
            return
        params = self.run_config["train"]["params"]
        stored_params = checkpoint["config"]["train"]["params"]
        if stored_params["algo"] != params["algo"]:
            checkpoint = checkpointing.adapt_to_other_algorithm(checkpoint, self.state_dict())
        elif self.inherited_settings:
            values = {key: stored_params["config"][key] for key in self.inherited_settings}
            params["config"].update(values)
            self.update_settings(values)
        self.set_full_state_weights(checkpoint, set_epoch)

    def load_networks(self, params: dict[str, Any]) -> None:
        self.config["network"] = ModelBuilder(self.build_network, params)

    def _init_rl_games(self, base_name: str, params: dict[str, Any]) -> None:
        """Call rl-games' constructor, with the parts that this class replaces turned off."""
        settings = self.settings
        config = {
            **params["config"],
            **vars(settings),
            "reward_shaper": params["config"]["reward_shaper"],
            "player": params["config"]["player"],
            # rl-games allocates an unused dataset, and rejects sizes that do not divide.
            "minibatch_size": settings.frames_per_iteration,
            "seq_length": 1,
            "central_value_config": None,
            "multi_gpu": False,
        }
        is_main_rank = distributed.is_main_rank()
        with TemporaryDirectory() as temporary_directory:
            # The constructor creates files, and only the main rank may write to the run directory.
            config["train_dir"] = settings.train_dir if is_main_rank else temporary_directory
            super().__init__(base_name, {**params, "config": config})
            make_writer_synchronous(self.writer, muted=not is_main_rank)
        self.global_rank = distributed.get_rank()
        self.world_size = distributed.get_world_size()
        self.train_dir = settings.train_dir
        self.experiment_dir = os.path.join(self.train_dir, self.experiment_name)
        self.nn_dir = os.path.join(self.experiment_dir, "nn")
        # Otherwise the Runner would wrap the whole model, which renames its parameters.
        params["config"]["torch_compile"] = False

    def _run_iterations(self, saver: CheckpointSaver, stop_request: StopRequest) -> bool:
        """Train, log and save. Returns whether a signal stopped it. All ranks decide alike."""
        is_main_rank = distributed.is_main_rank()
        is_visible = self.settings.print_stats and is_main_rank
        is_stopped = False
        self.logger.start_clock()
        with TrainingProgressBar(self.frame, self.final_frame, is_visible) as progress_bar:
            while not (is_stopped or self.is_finished):
                self.update_epoch()
                result = self.train_epoch()
                self.logger.log_iteration(result)
                if is_main_rank:
                    seconds = self.logger.elapsed_seconds
                    self.algo_observer.after_print_stats(self.frame, self.epoch_num, seconds)
                if self.video_logger:
                    self.video_logger.after_iteration(self.frame, self.is_finished)
                self.writer.flush()
                saver.raise_if_failed()
                mean_return = self.episodes.compute_means(self.episodes.logged_policy).get("return")
                progress_bar.update(self.frame, mean_return, result.scalars[REWARD_PER_STEP_TAG])

                is_stopped, is_save_due = distributed.all_reduce_any(
                    stop_request.is_requested, saver.is_due(self.epoch_num, self.settings)
                )
                if self.divergence_monitor.is_healthy:
                    self._rank_and_save(saver, is_save_due)
        return is_stopped

    def _rank_and_save(self, saver: CheckpointSaver, is_save_due: bool) -> None:
        is_ranked = self.epoch_num >= self.settings.save_best_after
        had_score = self.best.score is not None
        if is_ranked:
            self.best.update(self.leader, self.curriculum_stage, saver.take_snapshot)
        # In this order, because last.pth does not record that best.pth has yet to be replaced.
        if (is_ranked and is_save_due) or (self.best.score and not had_score):
            saver.save_best()
        if is_save_due:
            self._save_last(saver)

    def _save_after_failure(self, saver: CheckpointSaver) -> None:
        """Save what is intact, without communication, because other ranks may have failed."""
        # A rollout changes no weights, but it stops in the middle of the episodes' bookkeeping.
        has_intact_weights = self._is_collecting and self.divergence_monitor.is_healthy
        if has_intact_weights:
            self.epoch_num -= 1
        if self.epoch_num > saver.last_saved_iteration:
            saver.save_best(has_intact_weights)
            if has_intact_weights:
                saver.save_last(self.epoch_num, lambda: self._get_last_checkpoint(None))

    def _save_last(self, saver: CheckpointSaver) -> None:
        rank_state = checkpointing.get_rank_state(
            self.env, self.get_env_components(), self._describe_layout()
        )
        rank_states = distributed.gather_objects(rank_state)
        saver.save_last(self.epoch_num, lambda: self._get_last_checkpoint(rank_states))

    def _get_last_checkpoint(self, rank_states: list[StateDict] | None) -> StateDict:
        logs = get_log_sizes(Path(self.experiment_dir))
        return {**self.get_full_state_weights(), "environments": rank_states, "logs": logs}

    def _require_known_metric(self) -> None:
        metric = self._objective["metric"]
        names = self.episodes.estimator.metric_names
        if metric not in names:
            raise build_unknown_value_error("task.metric", metric, names)

    def _describe_layout(self) -> StateDict:
        return checkpointing.describe_layout(self.run_config, self.settings.num_actors, self.device)

    @property
    def _task_scalars(self) -> Metrics:
        info = self._last_step_info
        return {**info.get("scalars", {}), **info.get("curriculum", {})}


def _convert_to_floats(metrics: Metrics) -> dict[str, float]:
    """Move all tensors to the host in one copy."""
    tensors = {tag: value for tag, value in metrics.items() if isinstance(value, Tensor)}
    host_values = dict(zip(tensors, torch.stack(list(tensors.values())).tolist()))
    return {tag: float(host_values.get(tag, value)) for tag, value in metrics.items()}
