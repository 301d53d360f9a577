"""The interface between the agents and every simulator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, Mapping, Tuple, TypedDict

from gymnasium.spaces import Box
from rl_games.common.ivecenv import IVecEnv
from torch import Tensor

from ensemble_rl.errors import UserError
from ensemble_rl.rendering.render_target import RenderTarget


class EnvInfo(TypedDict, total=False):
    """The sizes of an environment. rl-games reads the two spaces."""

    observation_space: Box
    action_space: Box
    privileged: int
    """The number of additional observation columns that only the critic receives."""
    action_map: list[list[float]]
    """The rows (center, scale, low, high) of clip(center + scale * action, low, high), which the
    environment applies and export reproduces. The default clips to [-1, 1]."""
    max_episode_steps: int
    """The time limit, if the task has one and it is known. A task may restart its clock within an
    episode, as AllegroKuka does at each goal."""


class StepInfo(TypedDict, total=False):
    """The optional results of one step of N environments."""

    time_outs: Tensor
    """[N]: the episode was truncated, so its value bootstraps from `final_observation`."""
    final_observation: Tensor
    """[N, observations]: the observation before the reset."""
    invalid: Tensor
    """[N]: the transition is never trained on, and the LSTM state is reset after it."""
    diverged: Tensor
    """[N]: the transition is invalid because the physics diverged. It is counted as a fault."""
    episode: Mapping[str, Tensor]
    """Metrics [N] of each episode, which are read where `dones` is set."""
    curriculum: Mapping[str, Tensor | float]
    """Scalars logged under `task/`. Returns are compared only within one `curriculum_stage`."""
    scalars: Mapping[str, Tensor | float]
    """Scalars logged under `task/`, from the last step of an iteration."""


StepResult = Tuple[Tensor, Tensor, Tensor, StepInfo]
"""Observations [N, observations], rewards [N], dones [N] and the optional results."""


class VecEnv(IVecEnv, ABC):
    """N environments whose inputs and outputs are tensors on the learner's device.

    An adapter implements the three abstract methods, and overrides the others where its simulator
    supports them. `get_env_state` and `set_env_state`, from rl-games, hold the curriculum.
    """

    allows_staggering = True
    """Whether the task works with episodes that `reset_envs` has moved out of phase."""
    has_partial_first_episodes = False
    """Whether the episodes that `reset` starts may be shorter, so that no score counts them."""

    @abstractmethod
    def get_env_info(self) -> EnvInfo:
        """Return the sizes of the observations and the actions."""

    @abstractmethod
    def reset(self) -> Tensor:
        """Start a new episode in every environment, and return observations [N, observations]."""

    @abstractmethod
    def step(self, actions: Tensor) -> StepResult:
        """Apply the policy's unclipped actions [N, actions].

        Where `dones` is set, either the observation is the first of the next episode, or the next
        transition is marked `invalid`.
        """

    def reset_envs(self, mask: Tensor) -> Tensor | None:
        """Reset the environments in `mask` [N], after a fault or to stagger their episodes.

        Returns observations [N, observations], or None if the simulator has no partial reset.
        """
        return None

    def get_task_class(self) -> type | None:
        """Return the class that computes the rewards, or None if it is unknown."""
        return type(self)

    def start_evaluation(self) -> None:
        """Make later episodes a fixed test, if the task adapts them to the policy in training."""

    def close(self) -> None:
        """Release the simulator's processes, files and windows."""

    def state_dict(self) -> dict[str, Tensor] | None:
        """Return the state of the running episodes, or None if the simulator cannot save it."""
        return None

    def load_state_dict(self, state: dict[str, Tensor]) -> bool:
        """Restore the result of `state_dict`, and return whether the episodes continue."""
        return False

    def pop_overflow_counts(self) -> dict[str, int] | None:
        """Count the environments that dropped contacts since the last call, by setting to raise.

        Returns None if the simulator does not report overflows.
        """
        return None

    def create_graph_wrapper(self) -> Callable[[Callable[[], None]], Callable[[], None]]:
        """Return a decorator for calls that run in a fixed order, which may replay them as CUDA
        graphs."""
        return lambda function: function

    def get_render_target(self, index: int) -> RenderTarget:
        """Return environment `index` as the source of a video or of the viewer."""
        raise UserError(
            "This simulator cannot be rendered. sim=mujoco and sim=warp can, and so can "
            "sim=gymnasium unless the task has its own vectorized implementation."
        )


def describe_interface(
    env_info: EnvInfo, num_observations: int, num_actions: int
) -> dict[str, Any]:
    """Return what a checkpoint records of an environment, so that its policy runs without one."""
    default_map = [[value] * num_actions for value in (0.0, 1.0, -1.0, 1.0)]
    return {"observations": num_observations, "action_map": env_info.get("action_map", default_map)}
