"""The five terrain types, as boxes above a floor.

A tile runs along x from 0, with its center line at y = 0 and its start area at z = 0. Difficulty
goes from 0 to 1.
"""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import numpy as np
from numpy.random import Generator

NUM_LEVELS = 10
NUM_COLUMNS = 40
_NUM_FEATURES = 6
# There is one box and one waypoint before the features, and one after them.
NUM_BOXES = _NUM_FEATURES + 2
NUM_WAYPOINTS = _NUM_FEATURES + 2
_LENGTH = 18.0
_WIDTH = 4.0
_START_LENGTH = 2.5
_FIRST_WAYPOINT_X = _START_LENGTH - 0.05
_MAX_PIT_DEPTH = 1.0
_STONE_WIDTH = 1.0
_STONE_THICKNESS = 0.2
_LAST_STONE_LENGTH = 1.6


class Box(NamedTuple):
    start: float
    end: float
    """`start` and `end` are the x coordinates of the two vertical faces."""
    y: float
    top: float
    """`y` and `top` are the y and z coordinates of the center of the top face."""
    half_width: float
    """The half width of the top face, projected onto the floor."""
    slope: float = 0.0
    """The slope of the top face along y."""
    thickness: float = _MAX_PIT_DEPTH + 0.5  # From the highest step to below any floor.


class Tile(NamedTuple):
    floor_height: float
    boxes: list[Box]
    waypoints: list[tuple[float, float]]


def generate_tiles(terrain_types: Sequence[str], seed: int) -> list[Tile]:
    """Return the tiles in level-major order. Column i has the type i % len(terrain_types)."""
    rng = np.random.default_rng(seed)
    return [
        TILE_GENERATORS[terrain_types[column % len(terrain_types)]](rng, level / (NUM_LEVELS - 1))
        for level in range(NUM_LEVELS)
        for column in range(NUM_COLUMNS)
    ]


def _generate_hurdles(rng: Generator, difficulty: float) -> Tile:
    x_positions, y_positions = _sample_feature_positions(rng, 1.2, 2.2)
    half_thickness = (0.1 + 0.3 * difficulty) / 2
    half_width = rng.uniform(0.4, 0.8)
    heights = rng.uniform(0.1 + 0.1 * difficulty, 0.15 + 0.25 * difficulty, _NUM_FEATURES)
    boxes = [
        Box(x - half_thickness, x + half_thickness, y, height, half_width)
        for x, y, height in zip(x_positions[1:], y_positions, heights)
    ]
    return Tile(0, boxes, _build_waypoints(x_positions, y_positions))


def _generate_flat(rng: Generator, difficulty: float) -> Tile:
    return Tile(0, [], _build_waypoints(*_sample_feature_positions(rng, 1.5, 2.4)))


def _generate_steps(rng: Generator, difficulty: float) -> Tile:
    rise = 0.1 + 0.35 * difficulty
    x_positions, y_positions = _sample_feature_positions(rng, 0.3 + rise, 1.5 + rise)
    half_width = rng.uniform(0.5, 1)
    boxes = [
        Box(start, end, y, rise_count * rise, half_width)
        for start, end, y, rise_count in zip(
            x_positions, x_positions[1:], y_positions, (1, 2, 3, 3, 2, 1)
        )
    ]
    return Tile(0, boxes, _build_waypoints(x_positions, y_positions, first_x=_START_LENGTH - 1))


def _generate_gaps(rng: Generator, difficulty: float) -> Tile:
    gap = 0.1 + 0.7 * difficulty
    x_positions, y_positions = _sample_feature_positions(rng, 0.8 + gap, 1.5 + gap)
    half_width = rng.uniform(0.6, 1.2)
    starts = [_START_LENGTH, *(x_positions[1:-1] + gap / 2)]
    walkways = [
        Box(start, end, y, 0, half_width)
        for start, end, y in zip(starts, x_positions[1:] - gap / 2, y_positions)
    ]
    return _build_pit_tile(rng, walkways, starts[-1], _build_waypoints(x_positions, y_positions))


def _generate_stones(rng: Generator, difficulty: float) -> Tile:
    length = rng.uniform(0.9 - 0.3 * difficulty, 1 - 0.2 * difficulty)
    spacings = length + rng.uniform(-0.1, 0.1 + 0.3 * difficulty, _NUM_FEATURES)
    side = rng.choice((-1, 1))
    start = _START_LENGTH
    stones = []
    for index, spacing in enumerate(spacings):
        is_last = index == _NUM_FEATURES - 1
        end = start + (_LAST_STONE_LENGTH if is_last else length)
        outer_height = 0.1 + 0.15 * difficulty if is_last else 0.25 * difficulty
        y = side * rng.uniform(0.2, 0.3 + 0.1 * difficulty)
        slope = side * outer_height / (_STONE_WIDTH / 2)
        stones.append(Box(start, end, y, 0, _STONE_WIDTH / 2, slope, _STONE_THICKNESS))
        side = -side
        start = start + spacing
    centers = [((stone.start + stone.end) / 2, stone.y) for stone in stones]
    waypoints = [(_START_LENGTH - length / 2, 0), *centers, (centers[-1][0] + 2 * spacings[-1], 0)]
    return _build_pit_tile(rng, stones, stones[-1].end, waypoints)


def _sample_feature_positions(
    rng: Generator, min_spacing: float, max_spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sample x for the start area's end, each feature and the finish, and y for each feature."""
    spacings = rng.uniform(min_spacing, max_spacing, _NUM_FEATURES + 1)
    return np.cumsum([_START_LENGTH, *spacings]), rng.uniform(-0.4, 0.4, _NUM_FEATURES)


def _build_waypoints(
    x_positions: np.ndarray, y_positions: np.ndarray, first_x: float = _FIRST_WAYPOINT_X
) -> list[tuple[float, float]]:
    """Return waypoints at `first_x`, midway between consecutive features, and at the finish."""
    finish = min(x_positions[-1], _LENGTH - 0.5)
    return [
        (first_x, 0),
        *zip((x_positions[:-2] + x_positions[1:-1]) / 2, y_positions),
        (finish, 0),
    ]


def _build_pit_tile(
    rng: Generator, features: list[Box], pit_end: float, waypoints: list[tuple[float, float]]
) -> Tile:
    """Return a tile whose floor is a pit, with a platform before and after `features`."""
    start = Box(0, _START_LENGTH, 0, 0, _WIDTH / 2)
    finish = Box(pit_end, _LENGTH, 0, 0, _WIDTH / 2)
    return Tile(-rng.uniform(0.2, _MAX_PIT_DEPTH), [start, *features, finish], waypoints)


TILE_GENERATORS: dict[str, Callable[[Generator, float], Tile]] = {
    "hurdles": _generate_hurdles,
    "flat": _generate_flat,
    "steps": _generate_steps,
    "gaps": _generate_gaps,
    "stones": _generate_stones,
}
