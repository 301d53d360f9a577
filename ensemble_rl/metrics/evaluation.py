"""Evaluates a policy over a fixed number of episodes."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from ensemble_rl.envs.base import VecEnv
from ensemble_rl.errors import DivergenceError, UserError, build_unknown_value_error
from ensemble_rl.metrics.evaluation_episodes import EvaluationEpisodes
from ensemble_rl.metrics.progress import create_progress_bar
from ensemble_rl.rollout.nan_filter import is_out_of_range


class EpisodeTimeout(NamedTuple):
    """The length at which an episode counts as endless, and the advice that the error gives."""

    steps: int
    remedy: str


@dataclass
class Evaluation:
    metrics: dict[str, Tensor]
    """`return`, `length` and the task's metrics, with one value per valid episode."""
    env_indices: Tensor
    """The environment of each episode. Means and deviations weight the environments equally."""
    invalid_episode_count: int
    curriculum: dict[str, float]
    """The constant conditions of the evaluation. They are not measurements."""

    def summarize(self) -> dict[str, float | None]:
        """Return the episode counts, each metric's mean and deviation, and the curriculum."""
        summary: dict[str, float | None] = {
            "episodes": len(self.env_indices),
            "invalid_episodes": self.invalid_episode_count,
        }
        for name in self.metrics:
            summary[f"{name}_mean"] = self.compute_mean(name)
            summary[f"{name}_std"] = self.compute_std(name)
        for name, value in self.curriculum.items():  # JSON has no NaN or infinity.
            summary.setdefault(name, value if math.isfinite(value) else None)
        return summary

    def compute_mean(self, metric: str) -> float:
        return self._average(self.metrics[metric].double())

    def compute_std(self, metric: str) -> float:
        deviations = self.metrics[metric].double() - self.compute_mean(metric)
        return math.sqrt(self._average(deviations.square()))

    def format_score(self, metric: str) -> str:
        tolerance = self.curriculum.get("success_tolerance")
        suffix = f", at a tolerance of {tolerance:.4g}" if tolerance else ""
        return f"The task's metric: {metric} {self.compute_mean(metric):.3f}{suffix}"

    def __str__(self) -> str:
        lines = [f"{'episodes':<22}{len(self.env_indices):>10}"]
        if self.invalid_episode_count:
            lines.append(f"{'invalid_episodes':<22}{self.invalid_episode_count:>10}")
        for name in self.metrics:
            lines.append(
                f"{name:<22}{self.compute_mean(name):>10.3f} +/- {self.compute_std(name):.3f}"
            )
        if self.curriculum:
            lines.append("The curriculum, held constant:")
        lines += [f"{name:<22}{value:>10.4g}" for name, value in self.curriculum.items()]
        return "\n".join(lines)

    def _average(self, values: Tensor) -> float:
        counts = self.env_indices.bincount()
        return (self.env_indices.bincount(values) / counts)[counts > 0].mean().item()


def evaluate(
    env: VecEnv,
    get_actions: Callable[[Tensor, Tensor], Tensor],
    episode_count: int,
    show_progress: bool,
    timeout: EpisodeTimeout | None,
    metric: str = "return",
    step_callbacks: Sequence[Callable[[], None]] = (),
) -> Evaluation:
    """Run `get_actions`, which maps observations and a mask [N] of episode starts to actions.

    Raises:
        UserError: `metric` is not an episode metric, or an episode exceeds `timeout`.
        DivergenceError: An action is not finite, or most environments have no valid episodes.
    """
    env.start_evaluation()
    observations = env.reset()
    episodes = EvaluationEpisodes(episode_count, len(observations), observations.device)
    resets = torch.ones(len(observations), dtype=torch.bool, device=observations.device)
    # The curriculum is held constant, or a good policy would make its own test harder.
    env_state = env.get_env_state()
    with create_progress_bar(
        show_progress, total=episode_count, unit=" episodes", leave=False
    ) as progress_bar:
        while episodes.pending_envs.any():
            bad_observations = is_out_of_range(observations).any(1)
            actions = get_actions(observations.masked_fill(bad_observations[:, None], 0), resets)
            if not actions.isfinite().all():
                raise DivergenceError(
                    "The policy returns NaN or infinity for valid observations, so its weights "
                    "have diverged. Evaluate an earlier checkpoint."
                )
            observations, rewards, dones, info = env.step(actions)
            env.set_env_state(env_state)
            if metric not in (names := ("return", "length", *info.get("episode", {}))):
                raise build_unknown_value_error("task.metric", metric, names)
            for callback in step_callbacks:
                callback()

            dones = dones.bool()
            progress_bar.update(episodes.record_step(bad_observations, rewards, dones, info))
            resets = dones | info.get("invalid", dones)
            mask = episodes.invalid_envs.clone()
            if mask.any() and (new_observations := env.reset_envs(mask)) is not None:
                observations = torch.where(mask[:, None], new_observations, observations)
                resets = resets | mask
                episodes.restart(mask)
            if timeout and episodes.get_max_running_steps() >= timeout.steps:
                raise UserError(
                    f"An episode has not ended after {timeout.steps:,} steps. {timeout.remedy}"
                )

    if episodes.invalid_count:
        print(f"warning: {episodes.format_faults()}", file=sys.stderr)
    curriculum = {name: env_state[name] for name in info.get("curriculum", {})}
    return Evaluation(*episodes.get_results(), episodes.invalid_count, curriculum)
