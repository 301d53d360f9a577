"""The table of tiles that defines the ground for both the physics and the height scan.

Each environment has its own floor and boxes, which are resized and moved to match its tile.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor

from isaacgymenvs_tasks.sim.base import Simulator
from isaacgymenvs_tasks.tasks.parkour.tiles import NUM_BOXES, Box, Tile

GEOM_FIELDS = ("geom_pos", "geom_quat", "geom_size", "geom_aabb", "geom_rbound")
_PADDING_BOX = Box(-0.1, 0.1, 0, -10, 0.1, thickness=0.2)  # Far below the floor.
_LARGE_HEIGHT = 1e6  # Excludes a face from a minimum or maximum of heights.


class Terrain:
    """The scene must have the geom `floor`, followed by the boxes, with `GEOM_FIELDS` editable."""

    def __init__(self, sim: Simulator, tiles: Sequence[Tile]) -> None:
        def to_tensor(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.array(values), dtype=dtype, device=sim.device)

        padded = [tile.boxes + [_PADDING_BOX] * (NUM_BOXES - len(tile.boxes)) for tile in tiles]
        boxes = Box(*np.moveaxis(np.array(padded), 2, 0))  # Each field is [tiles, boxes].
        self.waypoints = to_tensor([tile.waypoints for tile in tiles])
        self._tile_floor_heights = to_tensor([tile.floor_height for tile in tiles])
        self._surfaces = to_tensor(_compute_surfaces(boxes))

        floor_id = sim.model.geom("floor").id
        box_ids = slice(floor_id + 1, floor_id + 1 + NUM_BOXES)
        self._floor_height = sim.editable["geom_pos"][:, floor_id, 2]
        self._positions, self._orientations, self._sizes, self._bounds, self._radii = (
            sim.editable[name][:, box_ids] for name in GEOM_FIELDS
        )
        dtype = self._sizes.dtype
        self._geom_tables = [to_tensor(values, dtype) for values in _compute_geom_fields(boxes)]

    def apply_tiles(self, tile_index: Tensor) -> None:
        """Write the geometry of the tiles `tile_index` [N] into the environments' models."""
        self._floor_height.copy_(self._tile_floor_heights[tile_index])
        fields = self._positions, self._orientations, self._sizes, self._bounds, self._radii
        for field, table in zip(fields, self._geom_tables):
            field.copy_(table.index_select(0, tile_index))

    def compute_heights(self, tile_index: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return the ground heights [M, P] of the tiles `tile_index` [M] at `x` and `y` [M, P]."""
        # Each is [boxes, 1, M]. The longest axis is last, because a CPU vectorizes only that one.
        center_x, extent_x, center_y, extent_y, top, top_slope, side, side_slope = (
            self._surfaces.index_select(0, tile_index).permute(1, 2, 0).contiguous().unsqueeze(2)
        )
        dx = x.t().contiguous() - center_x
        dy = y.t().contiguous() - center_y
        height = (top_slope * dy).add_(top).clamp_(max=(side_slope * dy).add_(side))
        distance_outside = dx.abs_().sub_(extent_x).clamp_(min=dy.abs_().sub_(extent_y))
        height.add_(distance_outside.gt_(0), alpha=-_LARGE_HEIGHT)
        return height.amax(0).maximum(self._tile_floor_heights[tile_index]).t()


def _compute_box_frames(box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centers [..., 3], half sizes [..., 3] and roll angles [...] of batched boxes."""
    roll = np.arctan(box.slope)
    depth = box.thickness / 2
    center = (box.start + box.end) / 2, box.y + depth * np.sin(roll), box.top - depth * np.cos(roll)
    size = (box.end - box.start) / 2, box.half_width / np.cos(roll), depth
    return np.stack(center, -1), np.stack(size, -1), np.asarray(roll)


def _compute_geom_fields(box: Box) -> tuple[np.ndarray, ...]:
    """Return the values of `GEOM_FIELDS`, each [tiles, boxes, ...]."""
    center, size, roll = _compute_box_frames(box)
    orientation = np.stack((np.cos(roll / 2), np.sin(roll / 2), 0 * roll, 0 * roll), -1)
    bounds = np.concatenate((0 * size, size), -1)
    return center, orientation, size, bounds, np.linalg.norm(size, axis=-1)


def _compute_surfaces(box: Box) -> np.ndarray:
    """Return each box's footprint and its two upward-facing planes [tiles, 8, boxes].

    The top and one side of a tilted box face upward. Its height is the minimum of the two planes.
    """
    center, size, roll = _compute_box_frames(box)
    x, y, z = np.moveaxis(center, -1, 0)
    length, width, depth = np.moveaxis(size, -1, 0)
    cosine = np.cos(roll)
    sine = np.sin(roll)
    is_level = roll == 0
    divisor = np.where(is_level, 1, sine)
    side = np.where(is_level, _LARGE_HEIGHT, z + width / np.abs(divisor))
    footprint = x, length, y, width * cosine + depth * np.abs(sine)
    return np.stack((*footprint, z + depth / cosine, box.slope, side, -cosine / divisor), 1)
