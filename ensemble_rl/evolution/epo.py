"""EPO's genetic step: selection, crossover and mutation of the followers (its section 4.1).

The paper's master agent is the leader, which is never replaced and is never a parent.
"""

from __future__ import annotations

import random
from typing import Any, Mapping, NamedTuple

import numpy as np
import torch

from ensemble_rl.algorithms.lr_schedule import TrainingProgress
from ensemble_rl.algorithms.optimization import Metrics
from ensemble_rl.algorithms.ppo import PPO
from ensemble_rl.config.evolution_settings import EvolutionSettings
from ensemble_rl.evolution.base import Evolution
from ensemble_rl.evolution.event_log import EventLog
from ensemble_rl.evolution.fitness import Fitness, rank_policies
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import StateDict


class Offspring(NamedTuple):
    target_index: int
    """The follower that it replaces."""
    parents: tuple[int, int]
    first_parent_weight: float


class GeneticEvolution(Evolution):
    def __init__(
        self, settings: EvolutionSettings, algorithm: PPO, fitness: Fitness, event_log: EventLog
    ) -> None:
        super().__init__(fitness, event_log)
        self._settings = settings
        self._algorithm = algorithm
        self._next_iteration = 0

    def update(self, progress: TrainingProgress) -> Metrics:
        settings = self._settings
        self.fitness.update()
        metrics: Metrics = {**self.fitness.get_metrics()}
        scores = self.fitness.scores[:-1].copy()  # The followers' scores.
        if not np.isnan(scores).any():
            fitness_range = np.ptp(scores)
            median = np.median(scores)
            metrics["evolution/fitness_range"] = fitness_range
            metrics["evolution/fitness_median"] = median
            # Eq. 3, with |median| so that it is also a threshold for negative returns.
            is_triggered = settings.spread is None or fitness_range > settings.spread * abs(median)
            if is_triggered and progress.iteration >= max(settings.warm_up, self._next_iteration):
                with distributed.synchronize_rng():
                    self._replace_followers(scores, progress)
        return {**metrics, "evolution/replacements": self.event_log.event_count}

    def apply_changed_settings(self, previous_values: Mapping[str, Any]) -> None:
        interval = self._settings.interval
        if self._next_iteration:  # It is 0 before the first genetic step.
            self._next_iteration += interval - previous_values.get("evolution.interval", interval)

    def state_dict(self) -> StateDict:
        return {**super().state_dict(), "next_iteration": self._next_iteration}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self._next_iteration = state["next_iteration"]

    def _replace_followers(self, scores: np.ndarray, progress: TrainingProgress) -> None:
        self._next_iteration = progress.iteration + self._settings.interval
        for offspring in select_offspring(scores, self._settings):
            self._write_offspring(offspring)
            self.fitness.handle_replacement(offspring.target_index)
            self.event_log.add_event(
                progress,
                replaced=offspring.target_index,
                parents=offspring.parents,
                fitness=scores.tolist(),
            )

    @torch.no_grad()
    def _write_offspring(self, offspring: Offspring) -> None:
        """Write its latent, log std and Adam moments in place, so that it continues training."""
        model = self._algorithm.model
        assert model.latents is not None
        target = offspring.target_index
        first, second = offspring.parents
        for parameter in (model.latents, model.log_std):
            weight = torch.full_like(parameter[first], offspring.first_parent_weight)
            if self._settings.crossover == "uniform" and parameter is model.latents:
                weight.bernoulli_(0.5)
            adam_state = self._algorithm.optimizer.state[parameter]
            for tensor in (parameter, adam_state["exp_avg"], adam_state["exp_avg_sq"]):
                tensor[target] = tensor[second].lerp(tensor[first], weight)
        model.latents[target] += self._settings.mutation_std * torch.randn_like(
            model.latents[first]
        )


def select_offspring(scores: np.ndarray, settings: EvolutionSettings) -> list[Offspring]:
    """Choose parents for each follower that is not an elite, from the followers' `scores`."""
    ranking = rank_policies(scores)
    elites = ranking[: settings.elites or len(ranking) - 1]
    offspring = []
    for target in ranking[len(elites) :]:
        first, second = elites[:2] if settings.parents == "best" else random.sample(elites, 2)
        # Weights must not be negative, so negative scores are shifted by the worst one.
        weights = scores[[first, second]] - min(0.0, scores.min())
        is_weighted = settings.crossover == "weighted" and weights.sum() > 0
        first_weight = weights[0] / weights.sum() if is_weighted else 0.5
        offspring.append(Offspring(target, (first, second), first_weight))
    return offspring
