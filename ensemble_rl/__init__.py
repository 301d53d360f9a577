"""Massively parallel ensemble reinforcement learning on rl-games."""

# Importing this package must not import torch: Isaac Gym must be imported first.
from ensemble_rl.api import evaluate, load_policy, register, train
from ensemble_rl.errors import RunError, UserError

__all__ = ["RunError", "UserError", "evaluate", "load_policy", "register", "train"]
