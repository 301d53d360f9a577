"""The VecEnv adapter for the MuJoCo tasks of isaacgymenvs_tasks."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable

import torch
from gymnasium.spaces import Box
from torch import Tensor

from ensemble_rl.envs.base import EnvInfo, StepInfo, StepResult, VecEnv
from ensemble_rl.envs.task_compilation import StageCompiler
from ensemble_rl.errors import UserError
from ensemble_rl.rendering.render_target import POSE_FIELDS, RenderTarget
from ensemble_rl.utils.cuda_graphs import CallableT, CudaGraphs
from isaacgymenvs_tasks.tasks.state import StateMismatchError, load_state_dict, state_dict

if TYPE_CHECKING:  # It imports MuJoCo, which Python 3.8 does not have.
    from isaacgymenvs_tasks.tasks.task import Task


class MujocoEnv(VecEnv):
    """Steps a task on the simulator's device, and moves its results to the learner's device."""

    def __init__(self, task: Task, rl_device: str, compiles: bool = False) -> None:
        self.task = task
        self._device = torch.device(rl_device)
        self._stage_compiler = StageCompiler(task, compiles)
        if task.settings.cudaGraphs:
            task.wrap_stages(self._stage_compiler.wrap)

    def get_env_info(self) -> EnvInfo:
        return {
            "observation_space": Box(-torch.inf, torch.inf, (self.task.num_observations,)),
            "privileged": self.task.num_privileged,
            "action_space": Box(-1.0, 1.0, (self.task.num_actions,)),
            "max_episode_steps": self.task.episode_length - 1,
        }

    def reset(self) -> Tensor:
        task = self.task
        observations = task.reset()
        expected_shape = [task.num_envs, task.num_observations + task.num_privileged]
        if list(observations.shape) != expected_shape:
            raise UserError(
                f"{type(task).__name__}.observe returned the shape {list(observations.shape)}; "
                f"expected {expected_shape} from num_observations={task.num_observations} and "
                f"num_privileged={task.num_privileged}."
            )
        return observations.to(self._device)

    def reset_envs(self, mask: Tensor) -> Tensor:
        return self.task.reset(mask.to(self.task.device)).to(self._device)

    def step(self, actions: Tensor) -> StepResult:
        step = self.task.step(actions.to(self.task.device).clamp(-1, 1))
        info: StepInfo = {
            "invalid": step.diverged,
            "diverged": step.diverged,
            "episode": step.episode,
            "curriculum": self.task.curriculum(),
        }
        if step.time_out is not None:
            info["time_outs"] = step.time_out
        if step.final_observation is not None:
            info["final_observation"] = step.final_observation
        return (
            self._to_device(step.observation),
            self._to_device(step.reward),
            self._to_device(step.done),
            self._to_device(info),
        )

    def get_task_class(self) -> type:
        return type(self.task)

    def start_evaluation(self) -> None:
        self._stage_compiler.is_enabled = False  # An evaluation is too short to repay compilation.
        self.task.start_evaluation()

    def get_env_state(self) -> dict[str, float]:
        return {name: value.item() for name, value in self.task.curriculum().items()}

    def set_env_state(self, env_state: dict[str, float] | None) -> None:
        for name, value in self.task.curriculum().items():
            if env_state and name in env_state:
                value.fill_(env_state[name])
            elif env_state and self._is_built_in:
                raise UserError(f"The checkpoint is incomplete: env_state lacks the key {name!r}.")

    def state_dict(self) -> dict[str, Tensor]:
        return state_dict(self.task)

    def load_state_dict(self, state: dict[str, Tensor]) -> bool:
        try:
            load_state_dict(self.task, state)
        except StateMismatchError as error:
            if self._is_built_in:
                raise UserError(f"The checkpoint is incomplete or corrupt. {error}") from None
            print(f"note: {type(self.task).__name__} has changed. {error}", file=sys.stderr)
            return False
        return True

    @property
    def _is_built_in(self) -> bool:
        """Whether migrations keep the stored keys current, which is not so for a user's task."""
        return type(self.task).__module__.startswith("isaacgymenvs_tasks.")

    def create_graph_wrapper(self) -> Callable[[CallableT], CallableT]:
        """Return a decorator that replays calls as CUDA graphs if task.env.cudaGraphs is set."""
        return CudaGraphs(self._device).wrap if self.task.settings.cudaGraphs else lambda work: work

    def pop_overflow_counts(self) -> dict[str, int]:
        return {f"task.env.{key}": count for key, count in self.task.sim.take_overflows().items()}

    def get_render_target(self, index: int) -> RenderTarget:
        sim = self.task.sim
        fields = {**{name: getattr(sim, name) for name in POSE_FIELDS}, **sim.editable}
        return RenderTarget(
            sim.scene.copy_model(index),
            sim.control_dt,
            lambda: {name: rows[index].clone() for name, rows in fields.items()},
        )

    def _to_device(self, value: Any) -> Any:
        """Move a tensor, or nested dictionaries of tensors, to the learner's device."""
        if isinstance(value, dict):
            return {key: self._to_device(entry) for key, entry in value.items()}
        return value.to(self._device)
