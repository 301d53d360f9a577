"""dm_control's rejection sampling, precomputed because a step cannot loop on the host."""

from __future__ import annotations

import mujoco
import numpy as np
import torch
from torch import Tensor


def sample_contact_free_angles(
    model: mujoco.MjModel, count: int, generator: torch.Generator
) -> Tensor:
    """Sample joint angles [count, joints] uniformly from the poses without contacts."""
    data = mujoco.MjData(model)
    lower, upper = model.jnt_range[1:].T
    accepted: list[np.ndarray] = []
    while len(accepted) < count:
        shape = count - len(accepted), len(lower)
        fractions = torch.rand(shape, generator=generator, device=generator.device).cpu().numpy()
        for angles in lower + (upper - lower) * fractions:
            data.qpos[7:] = angles
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if data.ncon == 0:
                accepted.append(angles)
    return torch.tensor(np.stack(accepted), dtype=torch.float32, device=generator.device)
