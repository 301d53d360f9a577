"""The objects of the AllegroKuka tasks: boxes, given as scale factors for a cube's three edges."""

from __future__ import annotations

from itertools import product
from typing import Callable, Sequence

import numpy as np

from isaacgymenvs_tasks.tasks.allegro_kuka.settings import AllegroKukaSettings

DENSITY = 400.0


def _enumerate_scales(
    percents: Sequence[int],
    volume_range: tuple[float, float],
    predicate: Callable[[int, int, int], bool] = lambda short, middle, long: True,
) -> list[tuple[int, ...]]:
    """Return the triples of `percents` within `volume_range` that satisfy `predicate`."""
    # Integer percentages keep the bounds of the volume range exact.
    return [
        triple
        for triple in product(percents, repeat=3)
        if volume_range[0] * 100**3 <= np.prod(triple) <= volume_range[1] * 100**3
        and predicate(*sorted(triple))
    ]


def generate_object_scales(settings: AllegroKukaSettings) -> np.ndarray:
    """Return the scales [shapes, 3], in a shuffled order that is the same in every run."""
    if not settings.randomizeObjectDimensions:
        return np.ones((1, 3))
    shapes = []
    if settings.withSmallCuboids:
        shapes += _enumerate_scales(
            (50, 66, 75, 90, 100, 110, 125, 150, 175, 200, 250, 300), (1, 2.5)
        )
    if settings.withBigCuboids:
        shapes += _enumerate_scales(
            (100, 125, 150, 200, 250, 300, 350),
            (2.5, 15),
            lambda short, middle, long: middle < 3 * short,
        )
    if settings.withSticks:
        shapes += _enumerate_scales(
            (50, 75, 100, 200, 300, 400, 500, 600),
            (2.5, 6),
            lambda short, middle, long: middle < 3 * short and long > 3 * middle,
        )
    return np.random.RandomState(0).permutation(shapes) / 100
