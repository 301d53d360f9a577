"""The VecEnv adapters for Gymnasium environments."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, NamedTuple, Sequence

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from torch import Tensor

from ensemble_rl.envs.base import EnvInfo, StepInfo, StepResult, VecEnv
from ensemble_rl.envs.gym.spaces import ActionScaler, ObservationFlattener
from ensemble_rl.errors import UserError
from ensemble_rl.rendering.render_target import POSE_FIELDS, RenderTarget

_DEFAULT_RENDER_FPS = 30


class _ArrayStep(NamedTuple):
    """One step of N environments: observations are [N, observations], the other fields [N]."""

    observations: np.ndarray
    final_observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    invalid: np.ndarray | None = None


class GymnasiumEnv(VecEnv):
    """Converts between the learner's tensors and the NumPy arrays of its subclasses.

    `seed` is applied by the first `reset`. None leaves the environments' generators unchanged.
    """

    def __init__(
        self,
        num_envs: int,
        flattener: ObservationFlattener,
        scaler: ActionScaler,
        seed: int | None,
        device: str,
    ) -> None:
        self._num_envs = num_envs
        self._flattener = flattener
        self._scaler = scaler
        self._device = device
        self._initial_seeds: list[int] | None = None
        if seed is not None:
            # With seed + index, runs with adjacent seeds would share nearly all their environments.
            self._initial_seeds = np.random.SeedSequence(seed).generate_state(num_envs).tolist()

    @abstractmethod
    def _reset_arrays(self, seeds: list[int] | None) -> np.ndarray:
        """Reset every environment, and return observations [N, observations]."""

    @abstractmethod
    def _step_arrays(self, actions: np.ndarray) -> _ArrayStep:
        """Apply actions [N, *action_space.shape], and reset the environments that finish."""

    def get_env_info(self) -> EnvInfo:
        return {
            "observation_space": Box(-np.inf, np.inf, (self._flattener.size,)),
            "action_space": Box(-1.0, 1.0, (self._scaler.size,)),
            "action_map": self._scaler.get_action_map(),
        }

    def reset(self) -> Tensor:
        seeds = self._initial_seeds
        self._initial_seeds = None
        return self._to_tensor(self._reset_arrays(seeds))

    def step(self, actions: Tensor) -> StepResult:
        step = self._step_arrays(self._scaler.scale_actions(actions.cpu().numpy()))
        info: StepInfo = {
            "time_outs": self._to_tensor(step.truncated & ~step.terminated),
            "final_observation": self._to_tensor(step.final_observations),
        }
        if step.invalid is not None:
            info["invalid"] = self._to_tensor(step.invalid)
        dones = self._to_tensor(step.terminated | step.truncated)
        return self._to_tensor(step.observations), self._to_tensor(step.rewards), dones, info

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._device == "cpu" else tensor.to(self._device)


class SequentialEnv(GymnasiumEnv):
    """Steps single environments in a loop.

    Gymnasium's SyncVectorEnv would double the time of a step by merging the infos.
    """

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        flattener: ObservationFlattener,
        scaler: ActionScaler,
        seed: int | None,
        device: str,
    ) -> None:
        super().__init__(len(envs), flattener, scaler, seed, device)
        self.envs = envs

    def get_env_info(self) -> EnvInfo:
        spec = self.envs[0].spec
        if spec and spec.max_episode_steps:
            return {**super().get_env_info(), "max_episode_steps": spec.max_episode_steps}
        return super().get_env_info()

    def get_task_class(self) -> type:
        return type(self.envs[0].unwrapped)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def get_render_target(self, index: int) -> RenderTarget:
        task: Any = self.envs[index].unwrapped  # Only MuJoCo tasks have `model`, `data` and `dt`.
        if type(getattr(task, "model", None)).__name__ == "MjModel":
            return RenderTarget(
                task.model,
                task.dt,
                lambda: {name: getattr(task.data, name).copy() for name in POSE_FIELDS},
            )
        render_modes = task.metadata.get("render_modes", ())
        if "rgb_array" not in render_modes:
            raise UserError(
                f"This task cannot be rendered: render_modes={render_modes} has no rgb_array."
            )
        task.render_mode = "rgb_array"

        def render_frame() -> np.ndarray:
            try:
                return np.array(task.render())
            except gymnasium.error.DependencyNotInstalled as error:
                raise UserError(f"This task cannot be rendered: {error}") from None

        frame_rate = task.metadata.get("render_fps", _DEFAULT_RENDER_FPS)
        return RenderTarget(None, 1 / frame_rate, render_frame)

    def reset_envs(self, mask: Tensor) -> Tensor:
        observations = np.zeros((self._num_envs, self._flattener.size), np.float32)
        for index in mask.nonzero()[:, 0].tolist():
            observations[index] = self._flattener.flatten(self.envs[index].reset()[0])
        return self._to_tensor(observations)

    def _reset_arrays(self, seeds: list[int] | None) -> np.ndarray:
        env_seeds: Sequence[int | None] = seeds or [None] * self._num_envs
        results = [env.reset(seed=seed) for env, seed in zip(self.envs, env_seeds)]
        return self._flattener.stack(observation for observation, _ in results)

    def _step_arrays(self, actions: np.ndarray) -> _ArrayStep:
        results = [env.step(action) for env, action in zip(self.envs, actions)]
        raw_observations, rewards, terminated, truncated, _ = zip(*results)
        final_observations = self._flattener.stack(raw_observations)
        observations = final_observations
        if any(terminated) or any(truncated):
            observations = final_observations.copy()
            for index in np.flatnonzero(np.logical_or(terminated, truncated)).tolist():
                observations[index] = self._flattener.flatten(self.envs[index].reset()[0])
        return _ArrayStep(
            observations,
            final_observations,
            np.array(rewards, np.float32).ravel(),
            *np.array((terminated, truncated), bool),
        )


class NativeVectorEnv(GymnasiumEnv):
    """Wraps a task's own vector environment, in any of Gymnasium's three autoreset modes."""

    def __init__(
        self,
        vector_env: VectorEnv,
        num_envs: int,
        flattener: ObservationFlattener,
        scaler: ActionScaler,
        seed: int | None,
        device: str,
    ) -> None:
        super().__init__(num_envs, flattener, scaler, seed, device)
        self.vector_env = vector_env
        mode = getattr(vector_env, "metadata", {}).get("autoreset_mode", "NextStep")
        self._autoreset_mode = getattr(mode, "value", mode)
        self._batched_space = batch_space(flattener.space, num_envs)
        self._pending_resets = np.zeros(num_envs, bool)

    def get_task_class(self) -> type:
        return type(getattr(self.vector_env, "unwrapped", self.vector_env))

    def close(self) -> None:
        self.vector_env.close()

    def _reset_arrays(self, seeds: list[int] | None) -> np.ndarray:
        self._pending_resets = np.zeros_like(self._pending_resets)
        batch, _ = self.vector_env.reset(seed=seeds[0]) if seeds else self.vector_env.reset()
        return self._flatten_batch(batch)

    def _step_arrays(self, actions: np.ndarray) -> _ArrayStep:
        batch, rewards, *flags, info = self.vector_env.step(actions)
        terminated, truncated = np.array(flags, bool)
        dones = terminated | truncated
        observations = self._flatten_batch(batch)
        final_observations = observations
        invalid = None
        if self._autoreset_mode == "NextStep":
            # The step after a done ignores its action and resets the environment.
            invalid = self._pending_resets
            self._pending_resets = dones
        elif self._autoreset_mode == "SameStep" and dones.any():
            final_batch = info["final_obs"]
            if isinstance(final_batch, dict):
                final_batch = list(iterate(self._batched_space, final_batch))
            final_observations = observations.copy()
            final_observations[dones] = self._flattener.stack(
                final_batch[index] for index in np.flatnonzero(dones)
            )
        elif dones.any():  # Autoreset is disabled.
            batch, _ = self.vector_env.reset(options={"reset_mask": dones})
            observations = self._flatten_batch(batch)
        return _ArrayStep(
            observations,
            final_observations,
            np.array(rewards, np.float32),
            terminated,
            truncated,
            invalid,
        )

    def _flatten_batch(self, batch: Any) -> np.ndarray:
        """Copy an element of the batched space into a float32 array [N, observations]."""
        if self._flattener.is_vector:
            return np.array(batch, np.float32)
        return self._flattener.stack(iterate(self._batched_space, batch))
