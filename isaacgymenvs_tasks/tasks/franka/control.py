"""Operational-space control (Khatib, 1987) and joint speed limits, for N arms with D joints."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular

# J M^-1 J^T is singular at a singular pose. Its diagonal is increased by this fraction, which
# exceeds float32's rounding error, and by this absolute amount, for a zero row of J.
_REGULARIZATION = 1e-5


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Multiply [N, A, B] by [N, B, C] in float32. rl-games enables TF32 (11 bits) for `@`."""
    return (left[..., None] * right[:, None]).sum(2)


class FactoredMatrix(NamedTuple):
    matrix: Tensor  # [N, D, D], positive definite
    cholesky_factor: Tensor  # [N, D, D], lower triangular

    @classmethod
    def factorize(cls, matrix: Tensor) -> FactoredMatrix:
        # Unlike `cholesky`, `cholesky_ex` does not synchronize with the host to check for errors.
        return cls(matrix, torch.linalg.cholesky_ex(matrix).L)

    def solve(self, right_hand_side: Tensor) -> Tensor:
        """Return x [N, D, C] such that `matrix @ x = right_hand_side`."""
        intermediate = solve_triangular(self.cholesky_factor, right_hand_side, upper=False)
        return solve_triangular(self.cholesky_factor.mT, intermediate, upper=True)


def compute_operational_space_torques(
    inertia: FactoredMatrix,
    jacobian: Tensor,
    hand_acceleration: Tensor,
    posture_acceleration: Tensor,
) -> Tensor:
    """Return the torques [N, D] for a hand acceleration a [N, 6] and a null-space one u [N, D].

    With J [N, 6, D] and L = (J M^-1 J^T)^-1, the usual form is J^T L a + (I - J^T L J M^-1) M u.
    That equals J^T L (a - J u) + M u, which needs no explicit inverse.
    """
    posture = posture_acceleration[..., None]
    whitened = solve_triangular(inertia.cholesky_factor, jacobian.mT, upper=False)  # [N, D, 6]
    mobility = matmul(whitened.mT, whitened)
    mobility.diagonal(dim1=1, dim2=2).mul_(1 + _REGULARIZATION).add_(_REGULARIZATION)
    residual = hand_acceleration[..., None] - matmul(jacobian, posture)
    wrench = FactoredMatrix.factorize(mobility).solve(residual)
    return (matmul(jacobian.mT, wrench) + matmul(inertia.matrix, posture))[..., 0]


def compute_braking_torques(
    inertia: FactoredMatrix,
    torques: Tensor,
    velocities: Tensor,
    speed_limits: Tensor,
    duration: float,
) -> Tensor:
    """Return the correction to `torques` [N, D] that enforces `speed_limits` [D] after `duration`.

    MuJoCo has no joint speed limits. The result is exactly zero if no limit would be exceeded.
    The prediction ignores contacts and Coriolis forces.
    """
    final_velocities = velocities + duration * inertia.solve(torques[..., None])[..., 0]
    excess = final_velocities - final_velocities.clamp(-speed_limits, speed_limits)
    return matmul(inertia.matrix, excess[..., None])[..., 0] / -duration
