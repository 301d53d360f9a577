"""DexPBT's exploit and explore steps: the worst members copy the best, and mutate."""

from __future__ import annotations

import math
import random
from typing import Any, Container, Mapping, NamedTuple, Sequence

import numpy as np
import torch

from ensemble_rl.algorithms.lr_schedule import TrainingProgress
from ensemble_rl.algorithms.optimization import Metrics
from ensemble_rl.algorithms.population_member import PopulationMember
from ensemble_rl.config.evolution_settings import PopulationSettings
from ensemble_rl.evolution.base import Evolution
from ensemble_rl.evolution.event_log import EventLog
from ensemble_rl.evolution.fitness import Fitness, rank_policies
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import StateDict

_OUTLIER_FRACTION = 0.2
_CLIP_RANGE = (0.01, 0.3)
_MINI_EPOCHS_RANGE = (1, 8)
_HORIZON_FACTOR_RANGE = (1.1, 1.2)


class Replacement(NamedTuple):
    target_index: int
    source_index: int
    copies_weights: bool
    copies_hyperparameters: bool


class PopulationEvolution(Evolution):
    """Mutates every member once when it is built. Its frame counts are those of one member."""

    def __init__(
        self,
        settings: PopulationSettings,
        members: Sequence[PopulationMember],
        rollout: Rollout,
        fitness: Fitness,
        event_log: EventLog,
    ) -> None:
        super().__init__(fitness, event_log)
        self._settings = settings
        self._members = members
        self._rollout = rollout
        self._peak_scores = np.full(len(members), np.nan)  # Since the last selection.
        self._peak_stage: float | None = None
        self._replacement_frames = np.full(len(members), -np.inf)
        self._next_selection_frame = max(settings.initial_delay_frames, settings.interval_frames)
        with distributed.synchronize_rng():
            for member in members:
                values = member.get_hyperparameters(settings.mutated)
                member.set_hyperparameters(mutate_hyperparameters(values, settings))

    def update(self, progress: TrainingProgress) -> Metrics:
        self.fitness.update()
        if self.fitness.stage != self._peak_stage:
            self._peak_stage = self.fitness.stage
            self._peak_scores.fill(np.nan)
        self._peak_scores = np.fmax(self._peak_scores, self.fitness.scores)
        metrics: Metrics = {**self.fitness.get_metrics()}
        frame = progress.frame / len(self._members)
        if frame >= self._next_selection_frame and not np.isnan(self.fitness.scores).any():
            with distributed.synchronize_rng():
                self._replace_members(frame, progress)
        for index, member in enumerate(self._members):
            values = member.get_hyperparameters(self._settings.mutated)
            metrics.update({f"population/{name}/{index}": value for name, value in values.items()})
        return {**metrics, "evolution/replacements": self.event_log.event_count}

    def apply_changed_settings(self, previous_values: Mapping[str, Any]) -> None:
        if "fitness.measure" in previous_values:
            self._peak_scores.fill(np.nan)
        delay = self._settings.initial_delay_frames
        interval = self._settings.interval_frames
        previous_delay = previous_values.get("population.initial_delay_frames", delay)
        previous_interval = previous_values.get("population.interval_frames", interval)
        last_selection_frame = 0
        if self._next_selection_frame > max(previous_delay, previous_interval):
            last_selection_frame = self._next_selection_frame - previous_interval
        self._next_selection_frame = max(delay, last_selection_frame + interval)

    def state_dict(self) -> StateDict:
        return {
            **super().state_dict(),
            "peak_scores": torch.tensor(self._peak_scores),
            "peak_stage": self._peak_stage,
            "replacement_frames": torch.tensor(self._replacement_frames),
            "next_selection_frame": self._next_selection_frame,
        }

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self._peak_scores = state["peak_scores"].numpy().copy()
        self._peak_stage = state["peak_stage"]
        self._replacement_frames = state["replacement_frames"].numpy().copy()
        self._next_selection_frame = state["next_selection_frame"]

    def _replace_members(self, frame: float, progress: TrainingProgress) -> None:
        settings = self._settings
        scores = self.fitness.scores.copy()
        protected = np.flatnonzero(frame - self._replacement_frames < settings.grace_frames)
        for replacement in select_replacements(scores, self._peak_scores, protected, settings):
            target = self._members[replacement.target_index]
            source = self._members[replacement.source_index]
            origin = source if replacement.copies_hyperparameters else target
            values = origin.get_hyperparameters(settings.mutated)
            if replacement.copies_weights:
                target.copy_from(source)
                self._rollout.reset_lstm_state(target.actor.envs)  # Other weights computed it.
            target.set_hyperparameters(mutate_hyperparameters(values, settings))
            self._replacement_frames[replacement.target_index] = frame
            self.fitness.handle_replacement(replacement.target_index)
            self.event_log.add_event(
                progress,
                replaced=replacement.target_index,
                parents=[replacement.source_index],
                fitness=scores.tolist(),
                took_weights=replacement.copies_weights,
                settings=target.get_hyperparameters(settings.mutated),
            )
        self._peak_scores.fill(np.nan)
        self._next_selection_frame = int(frame) + settings.interval_frames


def select_replacements(
    scores: np.ndarray,
    peak_scores: np.ndarray,
    protected: Container[int],
    settings: PopulationSettings,
) -> list[Replacement]:
    """Pair each of the worst members with one of the best.

    A member is kept if it is `protected`, or if its peak score has reached the best group's.
    """
    ranking = rank_policies(scores)
    best = ranking[: math.ceil(settings.best_fraction * len(scores))]
    worst = ranking[-math.ceil(settings.worst_fraction * len(scores)) :]
    # Collapsed members would increase the deviation until no member was replaced.
    deviation = np.sort(scores)[int(_OUTLIER_FRACTION * len(scores)) :].std()
    replacements = []
    for target in worst:
        if target in protected or peak_scores[target] >= scores[best[-1]]:
            continue
        source = random.choice(best)
        min_gap = max(
            settings.gap_in_deviations * deviation, settings.gap_fraction * abs(scores[source])
        )
        copies_weights = bool(scores[source] - scores[target] > min_gap)
        replacements.append(Replacement(target, source, copies_weights, random.random() < 0.5))
    return replacements


def mutate_hyperparameters(
    values: Mapping[str, float], settings: PopulationSettings
) -> dict[str, float]:
    """Mutate each value with probability `mutation_rate`."""
    mutated = dict(values)
    for name, value in values.items():
        if random.random() < settings.mutation_rate:
            mutated[name] = _mutate_value(name, value, settings)
    return mutated


def _mutate_value(name: str, value: float, settings: PopulationSettings) -> float:
    direction = random.choice((-1, 1))
    if name == "mini_epochs":
        return _clamp(value + direction, _MINI_EPOCHS_RANGE)
    if name == "gamma":  # The factor applies to the effective horizon, 1 / (1 - gamma).
        return max(0.0, 1 - (1 - value) * random.uniform(*_HORIZON_FACTOR_RANGE) ** direction)
    value *= random.uniform(*settings.mutation_factor) ** direction
    return _clamp(value, _CLIP_RANGE) if name == "e_clip" else value


def _clamp(value: float, limits: tuple[float, float]) -> float:
    return min(max(value, limits[0]), limits[1])
