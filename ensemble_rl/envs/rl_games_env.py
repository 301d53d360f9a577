"""The VecEnv adapter for any vectorized environment of rl-games."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch
from gymnasium import Space
from numpy.typing import ArrayLike
from rl_games.algos_torch.players import rescale_actions
from rl_games.common.algo_observer import AlgoObserver
from rl_games.common.ivecenv import IVecEnv
from rl_games.envs.envpool import Envpool
from torch import Tensor

from ensemble_rl.envs import state_codec
from ensemble_rl.envs.base import EnvInfo, StepInfo, StepResult, VecEnv
from ensemble_rl.errors import UserError


class RlGamesEnv(VecEnv):
    """Wraps an environment that uses either NumPy arrays or tensors.

    `observer` receives the infos of each step, as it does in rl-games. `resets_late` means that
    `env` returns the terminal observation with `done`, and resets during the next step.
    """

    # Isaac Lab's tasks start their clocks at random, and `reset` of IsaacGymEnvs resets nothing.
    has_partial_first_episodes = True

    def __init__(
        self,
        env: IVecEnv,
        env_info: Mapping[str, Any],
        observer: AlgoObserver,
        device: str,
        *,
        clips_actions: bool,
        has_critic: bool,
        resets_late: bool,
    ) -> None:
        require_supported_env(env_info)
        self._env = env
        self._observer = observer
        self._device = device
        self._clips_actions = clips_actions
        self._resets_late = resets_late

        action_space = env_info["action_space"]
        self._action_low = self._to_tensor(action_space.low).float()
        self._action_high = self._to_tensor(action_space.high).float()
        if clips_actions and not (self._action_high - self._action_low).isfinite().all():
            raise UserError(
                "params.config.clip_actions=True needs finite action bounds, but the action space "
                f"is {action_space}."
            )
        state_space = env_info.get("state_space") or env_info["observation_space"]
        self._num_privileged = _get_vector_size(state_space, "state space") if has_critic else 0

    def get_env_info(self) -> EnvInfo:
        low = self._action_low
        high = self._action_high
        action_map = torch.stack(((high + low) / 2, (high - low) / 2, low, high))
        if not self._clips_actions:
            action_map[:] = self._to_tensor([[0.0], [1.0], [-torch.inf], [torch.inf]])
        return {"privileged": self._num_privileged, "action_map": action_map.tolist()}

    def reset(self) -> Tensor:
        self._observations = self._convert_observations(self._env.reset())
        num_envs = len(self._observations)
        self._pending_resets = torch.zeros(num_envs, dtype=torch.bool, device=self._device)
        return self._observations

    def step(self, actions: Tensor) -> StepResult:
        if self._clips_actions:
            actions = rescale_actions(self._action_low, self._action_high, actions.clamp(-1, 1))
        else:
            actions = actions.clone()  # The environment might modify the rollout's tensor.
        raw_observations, rewards, dones, infos = self._env.step(
            actions if self._uses_tensors else actions.cpu().numpy()
        )
        previous_observations = self._observations
        self._observations = self._convert_observations(raw_observations)
        dones = self._to_tensor(dones).bool()
        self._observer.process_infos(infos, dones.nonzero())

        info: StepInfo = {}
        if isinstance(infos, Mapping) and "time_outs" in infos:
            info["time_outs"] = self._to_tensor(infos["time_outs"]).bool() & dones
            # A same-step reset discards the terminal observation; the previous one approximates it.
            info["final_observation"] = (
                self._observations if self._resets_late else previous_observations
            )
        if self._resets_late:
            info["invalid"] = self._pending_resets
            self._pending_resets = dones
        return self._observations, self._to_tensor(rewards).flatten(), dones, info

    def get_task_class(self) -> None:
        """The project's wrappers hide the task and its settings."""

    def get_env_state(self) -> Any:
        return state_codec.encode_state(self._env.get_env_state())

    def set_env_state(self, env_state: Any) -> None:
        self._env.set_env_state(state_codec.decode_state(env_state, self._device))

    def _convert_observations(self, raw_observations: Any) -> Tensor:
        """Return a float tensor [N, observations + privileged], with uint8 scaled to [0, 1].

        The result is a copy, because environments reuse their buffers.
        """
        is_mapping = isinstance(raw_observations, Mapping)
        buffers = raw_observations if is_mapping else {"obs": raw_observations}
        self._uses_tensors = isinstance(buffers["obs"], Tensor)
        parts = [self._to_tensor(buffers["obs"])]
        if self._num_privileged:
            parts.append(self._to_tensor(buffers.get("states", buffers["obs"])))
        floats = [part / 255 if part.dtype == torch.uint8 else part.float() for part in parts]
        return torch.cat(floats, 1)

    def _to_tensor(self, values: Tensor | ArrayLike) -> Tensor:
        return torch.as_tensor(values, device=self._device)


def is_late_resetting(config: Mapping[str, Any], env: IVecEnv) -> bool:
    """Return `resets_late` of `params.config`, which by default is true for known wrappers."""
    # IsaacGymEnvs' wrappers, of whose tasks only AnymalTerrain resets in the terminal step.
    is_isaac_gym = type(env).__name__ in ("RLGPUEnv", "ComplexObsRLGPUEnv")
    task_names = [base.__name__ for base in type(getattr(env, "env", None)).__mro__]
    default = isinstance(env, Envpool) or (is_isaac_gym and "AnymalTerrain" not in task_names)
    return config.get("resets_late", default)


def require_supported_env(env_info: Mapping[str, Any]) -> None:
    """Raise UserError unless the environment has vector spaces, one agent and one value."""
    _get_vector_size(env_info["observation_space"], "observation space")
    _get_vector_size(env_info["action_space"], "action space")
    for key in ("agents", "value_size"):
        if env_info.get(key, 1) != 1:
            raise UserError(f"The environment's {key} is {env_info[key]}; only 1 is supported.")


def _get_vector_size(space: Space, name: str) -> int:
    shape: Sequence[int] = getattr(space, "shape", ())
    # The class name is compared because the space may come from gym or from gymnasium.
    if type(space).__name__ != "Box" or len(shape) != 1:
        raise UserError(f"The environment's {name} is {space}; it must be a one-dimensional Box.")
    return shape[0]
