"""Collision masks. Two geoms collide if the `conaffinity` of one has a bit of the other's type."""

from __future__ import annotations

_FIXTURE = 1
_OBJECT = 2
_ROBOT = 4
_FIRST_FREE_BIT = 3
_LAST_FREE_BIT = 30  # MuJoCo's masks are signed 32-bit integers.

VISUAL = {"contype": 0, "conaffinity": 0}
FIXTURE = {"contype": _FIXTURE, "conaffinity": 0}
OBJECT = {"contype": _OBJECT, "conaffinity": _FIXTURE | _OBJECT}
ROBOT = {"contype": _ROBOT, "conaffinity": _FIXTURE | _OBJECT}


def get_part_masks(index: int) -> dict[str, int]:
    """Return the masks of a robot geom that also collides with the parts of lower `index`."""
    bit = 1 << (_FIRST_FREE_BIT + index)
    lower_parts = bit - (1 << _FIRST_FREE_BIT)
    return {"contype": _ROBOT | bit, "conaffinity": ROBOT["conaffinity"] | lower_parts}


def add_robot_masks(robot_index: int, masks: dict[str, int]) -> dict[str, int]:
    """Extend `masks` so that the geom also collides with every robot of lower `robot_index`."""
    if masks == VISUAL:
        return masks
    # Robots use the most significant bits, and their parts the least significant ones.
    bit = 1 << (_LAST_FREE_BIT - robot_index)
    earlier_robots = (2 << _LAST_FREE_BIT) - 2 * bit
    return {
        "contype": masks["contype"] | bit,
        "conaffinity": masks["conaffinity"] | earlier_robots,
    }
