"""Batched rotations. Quaternions are wxyz, as in MuJoCo; observations contain them as xyzw."""

from __future__ import annotations

import torch
from torch import Tensor


def rotate_vector(quaternion: Tensor, vector: Tensor) -> Tensor:
    """Rotate vectors [..., 3] by unit quaternions [..., 4]; leading axes broadcast."""
    real = quaternion[..., :1]
    axis = quaternion[..., 1:]
    twice_cross = 2 * torch.linalg.cross(axis, vector)
    return vector + real * twice_cross + torch.linalg.cross(axis, twice_cross)


def to_xyzw(quaternion: Tensor) -> Tensor:
    return quaternion.roll(-1, dims=-1)


def multiply_quaternions(first: Tensor, second: Tensor) -> Tensor:
    """Return the product [..., 4], which applies the rotation `second` and then `first`."""
    w1, x1, y1, z1 = first.unbind(-1)
    w2, x2, y2, z2 = second.unbind(-1)
    parts = (
        w1 * w2 - x1 * x2 - y1 * y2 - z1 * z2,
        w1 * x2 + x1 * w2 + y1 * z2 - z1 * y2,
        w1 * y2 - x1 * z2 + y1 * w2 + z1 * x2,
        w1 * z2 + x1 * y2 - y1 * x2 + z1 * w2,
    )
    return torch.stack(parts, -1)


def conjugate_quaternion(quaternion: Tensor) -> Tensor:
    """Return the conjugate [..., 4], which is the inverse of a unit quaternion."""
    return torch.cat((quaternion[..., :1], -quaternion[..., 1:]), -1)


def to_euler_angles(quaternion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Convert unit quaternions [N, 4] to roll, pitch and yaw [N] about fixed axes."""
    w, x, y, z = quaternion.t().contiguous()
    return (
        torch.atan2(w * x + y * z, 0.5 - x * x - y * y),
        (2 * (w * y - z * x)).clamp(-1, 1).asin(),
        torch.atan2(w * z + x * y, 0.5 - y * y - z * z),
    )
