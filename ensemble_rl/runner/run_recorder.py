"""Locks a run directory, and records a start in its configuration, history, logs and W&B."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from rl_games.common.algo_observer import AlgoObserver

from ensemble_rl.agents.base import BaseAgent
from ensemble_rl.config.compose import to_yaml
from ensemble_rl.errors import UserError
from ensemble_rl.metrics import tensorboard_writer, wandb_logger
from ensemble_rl.runner.run_spec import RunSpec
from ensemble_rl.runs import checkpoints, directory, history, untrained
from ensemble_rl.utils import seeding
from ensemble_rl.utils.files import write_atomically
from ensemble_rl.utils.streams import discard_output_if_disconnected


class RunRecorder(AlgoObserver):
    """A context in which the main rank trains, and the observer of its agent.

    A new run is recorded before it trains, and removed if it fails in its first iteration. A
    resumed run is recorded after its first iteration, so that it is unchanged if there is none.
    """

    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        self._spec = spec
        self._directory = spec.run_directory
        self._resumed_checkpoint = spec.checkpoint if spec.is_resumed else None
        self._has_trained = False

    def __enter__(self) -> RunRecorder:
        with ExitStack() as self._stack:
            self._stack.enter_context(directory.lock_directory(self._directory))
            self._require_unchanged_directory()
            self._initial_log_sizes = tensorboard_writer.get_log_sizes(self._directory)
            self._stack.push(self._finish)
            if not self._resumed_checkpoint:
                untrained.remove_files(self._directory)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def observe_agent(self, agent: BaseAgent) -> None:
        """Call this before `agent.train`."""
        agent.algo_observer = self
        if not self._resumed_checkpoint:
            self._record_start(frame=0)

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        """The agent calls this after each iteration, before it flushes the log or saves."""
        checkpoint = self._resumed_checkpoint
        if checkpoint and not self._has_trained:
            self._record_start(checkpoint["frame"])
            if checkpoint["logs"] is not None:
                tensorboard_writer.remove_log_entries(
                    self._directory, checkpoint["logs"], self._initial_log_sizes
                )
        self._has_trained = True

    def _require_unchanged_directory(self) -> None:
        """Raise if another process wrote to the run directory between validation and locking."""
        if not self._resumed_checkpoint:
            untrained.require_replaceable(self._directory, self._spec.run_settings.resume)
            return
        checkpoint = checkpoints.load_checkpoint(self._directory / directory.LAST_CHECKPOINT)
        if checkpoint["frame"] != self._resumed_checkpoint["frame"]:
            raise UserError(f"Another process has just trained {self._directory}. Start again.")

    def _record_start(self, frame: int) -> None:
        spec = self._spec
        devices = (spec.hardware.sim_device, spec.hardware.rl_device)
        line = history.format_start(spec.arguments, frame, devices)
        first_line = [*history.read_lines(self._directory), line][0]
        # W&B starts first, so that a failed login changes no file. It must not advance the
        # generators, which a resumed run has already restored.
        rng_states = seeding.get_rng_states()
        self._stack.enter_context(
            wandb_logger.start_run(self._directory, spec.resolved_config, first_line)
        )
        seeding.set_rng_states(rng_states)
        history.append_line(self._directory, line)
        config_text = to_yaml(spec.resolved_config)
        write_atomically(self._directory / directory.CONFIG_FILE, config_text.encode())

    def _finish(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._resumed_checkpoint and not self._has_trained:
            # An incomplete iteration may have appended to events.jsonl.
            tensorboard_writer.truncate_logs(self._directory, self._initial_log_sizes)
        elif isinstance(error, Exception) and untrained.is_replaceable(self._directory):
            untrained.remove_files(self._directory)
            (self._directory / directory.LOCK_FILE).unlink(missing_ok=True)
        else:
            with discard_output_if_disconnected():
                for path in sorted((self._directory / "nn").glob("*.pth")):
                    print(f"Saved {path}")
