"""The VecEnv adapter for a task of isaacgymenvs.

Most of these tasks reset late: they return `done` with the terminal observation, and reset during
the next step. That transition spans two episodes, so it is marked `invalid`. AnymalTerrain, and
tasks derived from it, reset within the terminal step.
"""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from numbers import Real
from typing import TYPE_CHECKING, Any, Mapping, Sequence

import torch
from gymnasium.spaces import Box
from torch import Tensor

from ensemble_rl.envs import state_codec
from ensemble_rl.envs.base import EnvInfo, StepInfo, StepResult, VecEnv
from ensemble_rl.errors import build_unknown_value_error

if TYPE_CHECKING:
    from isaacgymenvs.tasks.base.vec_task import VecTask

_TOLERANCE_KEY = "success_tolerance"
_STAGE_KEY = "curriculum_stage"
# Prefixes of class names. Others, such as the Factory tasks, may need synchronized episodes.
_STAGGERED_TASKS = ("AllegroKuka", "AllegroHand", "ShadowHand", "FrankaCube", "Humanoid", "Anymal")


class IsaacGymEnv(VecEnv):
    """Returns copies of the task's buffers, which the task overwrites at every step.

    `observation_names` are the keys of the task's observation dictionary that the policy receives.
    """

    def __init__(self, task: VecTask, observation_names: Sequence[str], rl_device: str) -> None:
        self.task = task
        self._device = torch.device(rl_device)
        is_kuka = _inherits_from(task, "AllegroKuka")
        self.resets_late = True
        """Whether the step after `done` resets the environment. `reset` determines this."""

        buffers = task.reset()
        for name in observation_names:
            if name not in buffers:
                raise build_unknown_value_error(
                    "entry of task.original.observations", name, buffers
                )
        self._buffer_names = list(observation_names)
        self._num_observations = self._concatenate_buffers(buffers).shape[1]
        # The Kuka tasks allocate `states` but leave it at zero.
        if "states" in buffers and "states" not in observation_names and not is_kuka:
            self._buffer_names.append("states")
        self._observations = self._concatenate_buffers(buffers)
        self._num_privileged = self._observations.shape[1] - self._num_observations

        # The Kuka tasks observe the episode's progress, so their time limit is a termination.
        self._has_time_outs = not is_kuka
        successes = getattr(task, "successes", None)
        self.counts_successes = getattr(successes, "shape", None) == (task.num_envs,)
        # This task counts no successes, but only a success ends its episodes early.
        self._ends_at_success = _inherits_from(task, "FrankaCubeStack")
        self._pending_resets = torch.ones(task.num_envs, dtype=torch.bool, device=self._device)
        self._reward_sums: Tensor | float = 0.0  # [terms, N] after the task first reports terms.

        # Encoding also rejects an unsupported state before training, instead of at the first save.
        state = state_codec.encode_state(task.get_env_state())
        self._curriculum: dict[str, float] = {}
        if isinstance(state, dict) and _TOLERANCE_KEY in state:
            self._curriculum = {_TOLERANCE_KEY: state[_TOLERANCE_KEY], _STAGE_KEY: 0.0}

    def get_number_of_agents(self) -> int:
        return 1

    def get_env_info(self) -> EnvInfo:
        return {
            "observation_space": Box(-torch.inf, torch.inf, (self._num_observations,)),
            "privileged": self._num_privileged,
            "action_space": Box(-1.0, 1.0, (self.task.num_acts,)),
            "max_episode_steps": int(self.task.max_episode_length),
        }

    def reset(self) -> Tensor:
        """Set `reset_buf` and take one step, because the task's own `reset` resets nothing."""
        task = self.task
        task.reset_buf.fill_(1)
        # A task that resets in the terminal step ignores the flag, but not its time limit.
        task.progress_buf.fill_(int(task.max_episode_length))
        self._pending_resets = torch.ones_like(self._pending_resets)
        observations, _, dones, _ = self.step(torch.zeros(task.num_envs, task.num_acts))
        self.resets_late = not (dones.all() and (task.progress_buf == 0).all())
        self.allows_staggering = self.resets_late and _inherits_from(task, _STAGGERED_TASKS)
        self._pending_resets = dones & self.resets_late
        return observations

    def reset_envs(self, mask: Tensor) -> Tensor:
        """Flag the environments in `mask` [N], and return zeros [N, observations + privileged].

        The next step resets them, and its transition is marked `invalid`.
        """
        self.task.reset_buf[mask.to(self.task.device)] = 1
        self._pending_resets = self._pending_resets | mask
        column_count = self._num_observations + self._num_privileged
        return torch.zeros(len(mask), column_count, device=self._device)

    def step(self, actions: Tensor) -> StepResult:
        # The Kuka tasks neither clip their actions nor move them to their device.
        actions = actions.to(self.task.device).clamp(-1, 1)
        previous_observations = self._observations
        is_at_limit = None if self.resets_late else self._is_next_step_at_limit()
        buffers, rewards, reset_flags, extras = self.task.step(actions)
        self._observations = observations = self._concatenate_buffers(buffers)
        dones = reset_flags != 0
        invalid = self._pending_resets
        self._pending_resets = dones & self.resets_late

        episode_metrics = self._update_episode_metrics(extras, invalid, dones)
        if self._ends_at_success:
            episode_metrics["successes"] = (dones & (extras["time_outs"] == 0)).float()
        scalars = _collect_scalars(extras)
        info: StepInfo = {
            "invalid": invalid,
            "episode": episode_metrics,
            "curriculum": self._update_curriculum(),
            # extras["successes"] averages over all policies, so the episode metric replaces it.
            "scalars": {name: scalars[name] for name in scalars if name not in episode_metrics},
        }
        if is_at_limit is not None:
            # The reset has cleared the task's own flag, and replaced the terminal observation.
            info["time_outs"] = is_at_limit & dones
            info["final_observation"] = previous_observations
        elif self._has_time_outs:
            info["time_outs"] = (extras["time_outs"] != 0) & dones
            info["final_observation"] = observations
        return observations, rewards.clone(), dones, info

    def set_train_info(self, env_frames: int, *args: Any, **kwargs: Any) -> None:
        self.task.set_train_info(env_frames, *args, **kwargs)

    def get_task_class(self) -> type:
        return type(self.task)

    def get_env_state(self) -> Any:
        state = state_codec.encode_state(self.task.get_env_state())
        return {**state, _STAGE_KEY: self._curriculum[_STAGE_KEY]} if self._curriculum else state

    def set_env_state(self, env_state: Any) -> None:
        if env_state is None:
            return
        state = state_codec.decode_state(env_state, self.task.device)
        if self._curriculum:
            stage = state.pop(_STAGE_KEY, 0.0)
            self._curriculum = {_TOLERANCE_KEY: state[_TOLERANCE_KEY], _STAGE_KEY: stage}
        # The task prints a message at each call, and evaluation calls this at every step.
        with redirect_stdout(io.StringIO()):
            self.task.set_env_state(state)

    def _is_next_step_at_limit(self) -> Tensor:
        return (self.task.progress_buf + 1 >= self.task.max_episode_length - 1).to(self._device)

    def _concatenate_buffers(self, buffers: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([buffers[name] for name in self._buffer_names], 1).to(self._device)

    def _update_episode_metrics(
        self, extras: Mapping[str, Any], invalid: Tensor, dones: Tensor
    ) -> dict[str, Tensor]:
        """Accumulate the reward terms, and return the metrics [N] of the running episodes."""
        metrics: dict[str, Tensor] = {}
        terms = extras.get("episode_cumulative")  # Despite its name, it covers only this step.
        if terms:
            sums = self._reward_sums + torch.stack(list(terms.values())).to(self._device)
            self._reward_sums = sums.masked_fill_(invalid, 0).masked_fill(dones, 0)
            metrics.update(zip((f"reward_{name}" for name in terms), sums))
        if self.counts_successes:  # Copy the counts before the late reset clears them.
            metrics["successes"] = self.task.successes.to(self._device, torch.float32, copy=True)
        return metrics

    def _update_curriculum(self) -> dict[str, float]:
        """Advance the stage if the task changed its tolerance, and return both values."""
        if self._curriculum and self.task.success_tolerance != self._curriculum[_TOLERANCE_KEY]:
            self._curriculum = {
                _TOLERANCE_KEY: float(self.task.success_tolerance),
                _STAGE_KEY: self._curriculum[_STAGE_KEY] + 1,
            }
        return self._curriculum


def _inherits_from(task: VecTask, name_prefix: str | tuple[str, ...]) -> bool:
    return any(base.__name__.startswith(name_prefix) for base in type(task).__mro__)


def _collect_scalars(extras: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scalars in nested dictionaries, keyed by their slash-separated path."""
    scalars = {}
    for name, value in extras.items():
        if isinstance(value, Mapping):
            prefix = "" if name == "scalars" else f"{name}/"
            scalars.update({prefix + key: entry for key, entry in _collect_scalars(value).items()})
        elif isinstance(value, Real) or (isinstance(value, Tensor) and value.dim() == 0):
            scalars[name] = value
    return scalars
