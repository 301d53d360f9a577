"""The control loop that every task shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, ClassVar, NamedTuple, Sequence

import torch
from torch import Tensor

from isaacgymenvs_tasks.sim.base import Simulator
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks.randomization import randomize_scene
from isaacgymenvs_tasks.tasks.settings import TaskSettings

# Far above any physical joint velocity, and far below the overflow of float32.
_DIVERGED_SPEED = 1e4


class Transition(NamedTuple):
    """One control step of N environments. Later steps do not overwrite its tensors."""

    observation: Tensor
    """The observations [N, observations]. Where `done` is set, they start the next episode."""
    reward: Tensor
    done: Tensor
    diverged: Tensor
    """The mask [N] of diverged simulations. Their episodes end, and this step is invalid."""
    time_out: Tensor | None
    """The mask [N] of truncated episodes, or None if the task's time limit is terminal."""
    final_observation: Tensor | None
    """The observations before the reset, for bootstrapping where `time_out` is set."""
    episode: dict[str, Tensor]
    """The metrics [N] of each episode so far, which are final where `done` is set."""


class Task(ABC):
    """Steps N environments at once and resets them by mask, without host synchronization."""

    Settings: ClassVar[type[TaskSettings]]
    time_limit_is_terminal: ClassVar[bool] = False
    num_observations: int
    num_actions: int
    num_privileged: int = 0
    """The number of columns that `observe` appends for the critic. The policy does not get them."""

    def __init__(
        self,
        settings: TaskSettings,
        simulator: type[Simulator],
        num_envs: int,
        device: str,
        seed: int,
    ) -> None:
        self.settings = settings
        scene = self.build_scene(settings, num_envs)
        scene = randomize_scene(scene, settings.randomization, num_envs, seed)
        self.sim = simulator(scene, num_envs, device)
        self.num_envs = self.sim.num_envs
        self.device = self.sim.device
        self.episode_length = settings.episodeLength
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.clock = self.zeros()
        self._reward_sums = self.zeros(0)  # The first step resizes it to [N, terms].
        self.set_up()
        # Evaluate a derived size now, while the task is in its initial state.
        getattr(self, "num_observations", None)

        self._stages = self._pre_physics_step, self._post_physics_step, self._observe_with_noise

    def wrap_stages(self, wrap: Callable[[Any], Any]) -> None:
        """Decorate the three functions that `step` calls around the simulator, always in order."""
        first, second, third = self._stages
        self._stages = wrap(first), wrap(second), wrap(third)

    @classmethod
    @abstractmethod
    def build_scene(cls, settings: Any, num_envs: int) -> Scene:
        """Compile the model. The `scenery` module provides common elements."""

    @abstractmethod
    def set_up(self) -> None:
        """Create the task's constants and state. `self.sim` exists at this point.

        Every value that changes between steps must be a tensor attribute that is written in
        place, so that checkpoints save it and CUDA graphs can replay its updates.
        """

    @abstractmethod
    def apply_actions(self, actions: Tensor) -> None:
        """Write the controls for `actions` [N, actions] in [-1, 1]."""

    @abstractmethod
    def score(self) -> tuple[dict[str, Tensor], Tensor]:
        """Return the named reward terms [N] and the termination mask [N] of the physics step."""

    @abstractmethod
    def reset_state(self, mask: Tensor) -> None:
        """Write an initial state for the environments in `mask` [N]."""

    @abstractmethod
    def observe(self, reward: Tensor) -> Tensor:
        """Return the observations [N, observations + privileged], given the step's `reward` [N]."""

    def after_score(self, done: Tensor) -> Tensor:
        """Sample new goals and advance curricula.

        Return the mask [N] of the environments whose simulator state this method modified.
        """
        return torch.zeros_like(done)

    def episode_measures(self) -> dict[str, Tensor]:
        """Return the values [N] to log for each episode that ends in this step, by name."""
        return {}

    def curriculum(self) -> dict[str, Tensor]:
        """Return the live scalars that all environments share, for logs and checkpoints.

        Episode returns are comparable only while the scalar `curriculum_stage` is constant.
        """
        return {}

    def start_evaluation(self) -> None:  # noqa: B027
        """Stop adapting episodes to the policy. Evaluation itself holds `curriculum` constant."""

    def reset(self, mask: Tensor | None = None) -> Tensor:
        """Start new episodes in `mask` [N], by default everywhere, and return all observations."""
        mask = self.zeros(dtype=torch.bool).logical_not() if mask is None else mask
        self._reset_episodes(mask)
        self.sim.refresh(mask)
        return self._observe_with_noise(self.zeros())

    def step(self, actions: Tensor) -> Transition:
        """Apply `actions` [N, actions] for one control step, and reset the finished episodes."""
        # The simulator runs between the stages, and captures its own CUDA graphs.
        pre_physics_step, post_physics_step, observe_with_noise = self._stages
        pre_physics_step(actions)
        self.sim.step()
        fields, modified, observed_reward = post_physics_step()
        if self.sim.may_select(modified):
            self.sim.refresh(modified)
        return Transition(observe_with_noise(observed_reward), *fields)

    def _pre_physics_step(self, actions: Tensor) -> None:
        actions = self._add_noise(actions, self.settings.randomization.actionNoise)
        self.apply_actions(actions.clamp(-1, 1))

    def _post_physics_step(self) -> tuple[tuple[Any, ...], Tensor, Tensor]:
        """Score the step and reset the finished episodes.

        Returns:
            The fields of `Transition` after `observation`, the mask [N] of the environments whose
            sensors are stale, and the reward [N] to pass to `observe`.
        """
        self.clock += 1
        diverged = ~(self.sim.qvel.abs().amax(1) < _DIVERGED_SPEED)  # NaN compares as False.

        named_terms, terminated = self.score()
        terms = torch.stack(list(named_terms.values()), 1).masked_fill_(diverged[:, None], 0)
        reward = terms.sum(1)
        terminated = terminated | diverged
        at_time_limit = self.clock >= self.episode_length - 1
        done = terminated | at_time_limit

        if not self._reward_sums.numel():
            self._reward_sums.resize_as_(terms).zero_()
        reward_sums = self._reward_sums.add_(terms).clone()
        episode = dict(zip((f"reward_{name}" for name in named_terms), reward_sums.unbind(1)))
        episode.update(self.episode_measures())

        time_out = None
        final_observation = None
        if not self.time_limit_is_terminal:
            time_out = at_time_limit & ~terminated
            final_observation = self._observe_with_noise(reward)
            if self.sim.may_select(diverged):
                final_observation.masked_fill_(diverged[:, None], 0)

        modified = self.after_score(done) | done
        if self.sim.may_select(done):
            self._reset_episodes(done)
        fields = reward, done, diverged, time_out, final_observation, episode
        return fields, modified, reward.masked_fill(done, 0)

    def _observe_with_noise(self, reward: Tensor) -> Tensor:
        return self._add_noise(self.observe(reward), self.settings.randomization.observationNoise)

    def _add_noise(self, values: Tensor, std: float) -> Tensor:
        return values + std * self.normal(values.shape[1]) if std else values

    def _reset_episodes(self, mask: Tensor) -> None:
        self.clock.masked_fill_(mask, 0)
        self._reward_sums.masked_fill_(mask[:, None], 0)
        self.sim.qacc_warmstart.masked_fill_(mask[:, None], 0)
        self.sim.act.masked_fill_(mask[:, None], 0)
        self.reset_state(mask)

    def collect_attributes(self) -> dict[str, Any]:
        """Return the attributes of the task and of the objects that it holds, by dotted path."""
        attributes = dict(vars(self))
        for name, value in vars(self).items():
            if value is not self.sim and not isinstance(value, Tensor):
                members = getattr(value, "__dict__", {})
                attributes.update({f"{name}.{key}": member for key, member in members.items()})
        return attributes

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return zeros [N, *shape] on the task's device."""
        return torch.zeros(self.num_envs, *shape, dtype=dtype, device=self.device)

    def constant(self, values: Sequence[Any] | float) -> Tensor:
        """Copy `values` to the device as float32. Call this in `set_up`, never in a step."""
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def uniform(self, low: Tensor | float, high: Tensor | float, *shape: int) -> Tensor:
        """Sample [N, *shape] uniformly from [low, high) with the task's generator."""
        unit = torch.rand(self.num_envs, *shape, generator=self.generator, device=self.device)
        return unit.mul_(high - low).add_(low)

    def normal(self, *shape: int) -> Tensor:
        """Sample [N, *shape] from the standard normal distribution with the task's generator."""
        return torch.randn(self.num_envs, *shape, generator=self.generator, device=self.device)

    def random_orientation(self) -> Tensor:
        """Sample unit quaternions [N, 4] uniformly over rotations."""
        return torch.nn.functional.normalize(self.normal(4), dim=1)


def assign(target: Tensor, mask: Tensor, values: Tensor) -> None:
    """Do `target[mask] = values[mask]` without the host synchronization of boolean indexing."""
    target.copy_(torch.where(mask.view(-1, *[1] * (target.dim() - 1)), values, target))
