"""Each environment's tile and current waypoint, and the terrain curriculum."""

from __future__ import annotations

import torch
from torch import Tensor

from isaacgymenvs_tasks.tasks.parkour.tiles import NUM_COLUMNS, NUM_LEVELS, NUM_WAYPOINTS

_WAYPOINT_RADIUS = 0.2
_WAYPOINT_DELAY_STEPS = 5  # 0.1 s
# Fractions of the commanded distance.
_PROMOTION_THRESHOLD = 0.8
_DEMOTION_THRESHOLD = 0.4


class Course:
    def __init__(self, waypoints: Tensor, level: Tensor) -> None:
        """Store the `waypoints` [tiles, waypoints, 2] of all tiles and the initial `level` [N]."""
        self._waypoints = waypoints.flatten(0, 1)
        self._lookahead_offsets = torch.arange(2, device=level.device)
        self.column = torch.arange(len(level), device=level.device) % NUM_COLUMNS
        self.level = level
        self.waypoint_index = torch.zeros_like(level)
        self._steps_near_waypoint = torch.zeros_like(level)

    @property
    def tile_index(self) -> Tensor:
        return self.level * NUM_COLUMNS + self.column

    @property
    def finished(self) -> Tensor:
        return self.waypoint_index >= NUM_WAYPOINTS

    def get_targets(self) -> Tensor:
        """Return the current and the next waypoint [N, 2, 2]. The last waypoint repeats."""
        indices = self.waypoint_index[:, None] + self._lookahead_offsets
        rows = indices.clamp_(max=NUM_WAYPOINTS - 1).add_(NUM_WAYPOINTS * self.tile_index[:, None])
        return self._waypoints.index_select(0, rows.flatten()).view(-1, 2, 2)

    def update_waypoints(self, position: Tensor) -> None:
        """Count one step at `position` [N, 2]. Steps near a waypoint need not be consecutive."""
        distance = (self.get_targets()[:, 0] - position).norm(dim=1)
        self._steps_near_waypoint += distance < _WAYPOINT_RADIUS
        reached = self._steps_near_waypoint > _WAYPOINT_DELAY_STEPS
        self.waypoint_index += reached
        self._steps_near_waypoint.masked_fill_(reached, 0)

    def compute_cleared_levels(self, distance_fraction: Tensor) -> Tensor:
        """Return `level` + 1 [N] where the episode earns a promotion or has finished, else 0."""
        is_cleared = (distance_fraction > _PROMOTION_THRESHOLD) | self.finished
        return is_cleared * (self.level + 1.0)

    def update_terrain_levels(
        self, done: Tensor, distance_fraction: Tensor, random_level: Tensor
    ) -> None:
        """Promote or demote the environments in `done` by their `distance_fraction`.

        A promotion from the last level assigns `random_level`. All arguments have the shape [N].
        """
        promoted = done & (distance_fraction > _PROMOTION_THRESHOLD)
        demoted = done & (distance_fraction < _DEMOTION_THRESHOLD)
        level = self.level + promoted - demoted.long()
        self.level.copy_(torch.where(level >= NUM_LEVELS, random_level, level.clamp(min=0)))

    def reset_waypoints(self, mask: Tensor) -> None:
        self.waypoint_index.masked_fill_(mask, 0)
        self._steps_near_waypoint.masked_fill_(mask, 0)
