"""Small Gymnasium tasks with known results. Importing this module registers them."""

from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation


def get_task_id(name):
    return f"{__name__}:{name}-v0"


def get_task_overrides(name):
    return ["task=Gymnasium", f"task.id={get_task_id(name)}"]


class CounterEnv(gymnasium.Env):
    """Observes [episode number, step number], and returns the step number as the reward.

    Odd episodes terminate at step 2, and even episodes are truncated at step 3. The observation
    buffer is reused, as it is in many user-written tasks.
    """

    def __init__(self, observation_space=None, action_space=None, as_dict=False):
        vector_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        dict_space = spaces.Dict(counters=vector_space, parity=spaces.Discrete(2))
        self.observation_space = observation_space or (dict_space if as_dict else vector_space)
        self.action_space = action_space or spaces.Box(-1.0, 1.0, (1,))
        self.as_dict = as_dict
        self.counters = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.counters[0] += 1
        self.counters[1] = 0
        return self._get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.last_action = action
        self.counters[1] += 1
        episode_number, step_number = self.counters
        terminated = episode_number % 2 == 1 and step_number == 2
        truncated = step_number == 3
        return self._get_observation(), step_number, terminated, truncated, {}

    def _get_observation(self):
        if self.as_dict:
            return {"counters": self.counters, "parity": int(self.counters[0] % 2)}
        return self.counters


def create_vector_counter_env(autoreset_mode, num_envs, **options):
    def create_env():
        # SyncVectorEnv stores a final observation by reference, so it has to be a copy.
        return TransformObservation(CounterEnv(**options), deepcopy, None)

    return SyncVectorEnv([create_env] * num_envs, copy=False, autoreset_mode=autoreset_mode)


class OptimalStoppingEnv(gymnasium.Env):
    """A positive action terminates with reward 2. Any other earns 1 and reaches the time limit.

    If the limit is a truncation, continuing is optimal: its value is 1 / (1 - gamma) = 10 at
    gamma=0.9. With `limit_is_terminal`, its value is 1 and stopping is optimal.
    """

    observation_space = spaces.Box(0.0, 1.0, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, limit_is_terminal):
        self.limit_is_terminal = limit_is_terminal

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        stops = bool(action[0] > 0)
        terminated = stops or self.limit_is_terminal
        return np.ones(1, np.float32), 2.0 if stops else 1.0, terminated, True, {}


class MovingBarEnv(gymnasium.Env):
    """Renders its own frames, with odd dimensions that H.264 does not accept."""

    observation_space = spaces.Box(-1.0, 1.0, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.column = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.column += 3
        return np.zeros(1, np.float32), 0.0, False, self.column > 30, {}

    def render(self):
        frame = np.zeros((33, 47, 3), np.uint8)
        frame[:, self.column : self.column + 9] = 255
        return frame


gymnasium.register("Counter-v0", CounterEnv)
gymnasium.register("OptimalStopping-v0", OptimalStoppingEnv)
gymnasium.register("MovingBar-v0", MovingBarEnv)
for mode in AutoresetMode:
    gymnasium.register(
        f"{mode.value}-v0", vector_entry_point=partial(create_vector_counter_env, mode)
    )

_UNSUPPORTED_OBSERVATION_SPACES = {
    "Image": spaces.Box(0, 255, (8, 8, 3), np.uint8),
    "Camera": spaces.Dict(depth=spaces.Box(0.0, 1.0, (8, 8, 1))),
    "Text": spaces.Text(5),
}
for name, space in _UNSUPPORTED_OBSERVATION_SPACES.items():
    gymnasium.register(f"{name}-v0", CounterEnv, kwargs={"observation_space": space})

_MIXED_BOUNDS = spaces.Box(
    low=np.array([[0, -0.4], [-np.inf, 2]]),
    high=np.array([[10, 0.4], [np.inf, np.inf]]),
    dtype=np.float64,
)
gymnasium.register("MixedBounds-v0", CounterEnv, kwargs={"action_space": _MIXED_BOUNDS})
