import mujoco
import numpy as np
import torch

from isaacgymenvs_tasks.tasks.geometry import conjugate_quaternion, multiply_quaternions


def test_quaternion_product_and_conjugate_match_mujoco():
    first, second = np.random.default_rng(0).normal(size=(2, 4))
    inverse = np.empty(4)
    expected = np.empty(4)
    mujoco.mju_negQuat(inverse, second)
    mujoco.mju_mulQuat(expected, first, inverse)
    actual = multiply_quaternions(torch.tensor(first), conjugate_quaternion(torch.tensor(second)))
    np.testing.assert_allclose(actual, expected)
