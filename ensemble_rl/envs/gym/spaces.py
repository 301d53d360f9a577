"""Conversions between a task's Gymnasium spaces and the learner's flat float32 vectors."""

from __future__ import annotations

from typing import Any, Iterable, Iterator

import numpy as np
from gymnasium import spaces

from ensemble_rl.errors import UserError

# Some tasks mark an unbounded action with the largest float instead of infinity.
_MAX_FINITE_BOUND = 1e30


class ObservationFlattener:
    """Flattens observations. The constructor rejects images and spaces of variable size."""

    def __init__(self, space: spaces.Space, task_id: str) -> None:
        for leaf in _iterate_leaf_spaces(space):
            if isinstance(leaf, spaces.Box):
                rank = len(leaf.shape)
                if rank > 2 or (rank == 2 and leaf.dtype == np.uint8):
                    raise UserError(
                        f"{task_id} observes an image of shape {leaf.shape}. "
                        "Only state vectors are supported."
                    )
            elif isinstance(leaf, spaces.Text) or not leaf.is_np_flattenable:
                raise UserError(f"{task_id} observes {leaf}, which is not a fixed-size vector.")
        self.space = space
        self.size = spaces.flatdim(space)
        self.is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1

    def flatten(self, observation: Any) -> Any:
        """Return one observation as a vector [size], which may alias the task's buffer."""
        return observation if self.is_vector else spaces.flatten(self.space, observation)

    def stack(self, observations: Iterable[Any]) -> np.ndarray:
        """Copy N observations into a float32 array [N, size]."""
        if self.is_vector:
            return np.array(tuple(observations), np.float32)
        return np.array([self.flatten(observation) for observation in observations], np.float32)


class ActionScaler:
    """Maps [-1, 1] onto each bounded action dimension. Unbounded dimensions are not scaled."""

    def __init__(self, space: spaces.Space, task_id: str) -> None:
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise UserError(
                f"{task_id} has the action space {space}. "
                "These agents need continuous actions: a Box of floats."
            )
        self._space = space
        self.size = int(np.prod(space.shape))
        bounded = (np.abs(space.low) < _MAX_FINITE_BOUND) & (np.abs(space.high) < _MAX_FINITE_BOUND)
        low = np.where(bounded, space.low, -1)
        high = np.where(bounded, space.high, 1)
        self._center = (high + low) / 2
        self._scale = (high - low) / 2

    def get_action_map(self) -> list[list[float]]:
        """Return the rows (center, scale, low, high) of `EnvInfo.action_map`, as [4, size]."""
        rows = (self._center, self._scale, self._space.low, self._space.high)
        return [np.ravel(row).astype(float).tolist() for row in rows]

    def scale_actions(self, actions: np.ndarray) -> np.ndarray:
        """Scale and clip the policy's actions [N, size] to the task's space [N, *space.shape]."""
        space = self._space
        scaled = self._center + self._scale * actions.reshape(-1, *space.shape)
        return np.minimum(np.maximum(scaled, space.low), space.high, dtype=space.dtype)


def _iterate_leaf_spaces(space: spaces.Space) -> Iterator[spaces.Space]:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for child in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _iterate_leaf_spaces(child)
    else:
        yield space
