"""Draws the KL divergences between policies."""

from __future__ import annotations

from math import ceil

import numpy as np
from PIL import Image, ImageDraw

from ensemble_rl.metrics.ensemble_diagnostics import find_nearest_policies

# The range of log10(KL), in nats. It is fixed, so that all iterations and runs are comparable.
_MIN_EXPONENT = -2
_MAX_EXPONENT = 2
_COLORS = np.array([(20, 10, 60), (70, 40, 140), (30, 120, 160), (40, 170, 110), (225, 200, 40)])
_MAX_LABELS = 16
# These are in pixels.
_MARGIN = 28
_LEGEND_WIDTH = 64
_MIN_MATRIX_SIZE = 288
_MAX_MATRIX_SIZE = 1024
_MIN_CELL_SIZE = 6


def render_heat_map(matrix: np.ndarray, leader: int) -> np.ndarray:
    """Return an RGB image [height, width, 3] of `matrix` [M, M], which holds KL(row || column).

    A dot marks each follower's nearest policy.
    """
    num_policies = len(matrix)
    cell_size = max(_MIN_CELL_SIZE, ceil(_MIN_MATRIX_SIZE / num_policies))
    cell_size = min(cell_size, max(1, _MAX_MATRIX_SIZE // num_policies))
    matrix_size = cell_size * num_policies
    image = Image.new(
        "RGB", (_MARGIN + matrix_size + _LEGEND_WIDTH, 2 * _MARGIN + matrix_size), "white"
    )
    draw = ImageDraw.Draw(image)

    def draw_colors(exponents: np.ndarray, left: int, width: int) -> None:
        stops = np.linspace(_MIN_EXPONENT, _MAX_EXPONENT, len(_COLORS))
        pixels = np.stack([np.interp(exponents, stops, channel) for channel in _COLORS.T], -1)
        patch = Image.fromarray(pixels.astype(np.uint8))
        image.paste(patch.resize((width, matrix_size), Image.Resampling.NEAREST), (left, _MARGIN))

    def draw_label(text: str, x: float, y: float) -> None:
        draw.text((x, y), text, "black", anchor="mm")

    def get_center(policy: int) -> float:
        return _MARGIN + (policy + 0.5) * cell_size

    draw_colors(np.log10(matrix.clip(min=10.0**_MIN_EXPONENT)), _MARGIN, matrix_size)
    for follower, nearest in enumerate(find_nearest_policies(matrix)):
        if follower != leader:
            x = get_center(nearest)
            y = get_center(follower)
            radius = max(1.5, cell_size / 7)
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), "white")
    stride = ceil(num_policies / _MAX_LABELS)
    for policy in range(leader % stride, num_policies, stride):
        name = "L" if policy == leader else str(policy)
        draw_label(name, get_center(policy), _MARGIN / 2)
        draw_label(name, _MARGIN / 2, get_center(policy))

    draw_colors(
        np.linspace(_MAX_EXPONENT, _MIN_EXPONENT, matrix_size)[:, None],
        _MARGIN + matrix_size + 10,
        12,
    )
    for exponent in range(_MIN_EXPONENT, _MAX_EXPONENT + 1):
        height = matrix_size * (_MAX_EXPONENT - exponent) / (_MAX_EXPONENT - _MIN_EXPONENT)
        draw_label(f"{10.0**exponent:g}", _MARGIN + matrix_size + 42, _MARGIN + height)
    draw_label(
        "KL(row || column); dot: nearest", _MARGIN + matrix_size / 2, 1.5 * _MARGIN + matrix_size
    )
    return np.asarray(image)
