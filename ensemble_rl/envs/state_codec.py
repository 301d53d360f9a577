"""Converts a task's `get_env_state()` to and from types that `weights_only=True` can load."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import torch
from torch import Tensor

from ensemble_rl.errors import UserError

_ARRAY_KEY = "numpy.ndarray"


def encode_state(state: Any) -> Any:
    """Return a deep copy of `state`, with NumPy values converted to tensors and Python scalars."""
    if isinstance(state, Mapping):
        return {encode_state(key): encode_state(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(encode_state, state))
    if isinstance(state, Tensor):
        return state.detach().clone()
    if isinstance(state, np.ndarray) and state.dtype.kind in "bif":
        return {_ARRAY_KEY: torch.from_numpy(state.copy())}
    if isinstance(state, np.generic):
        return encode_state(state.item())
    if state is None or type(state) in (bool, int, float, str):
        return state
    raise UserError(
        f"The task's get_env_state() contains a {type(state).__name__}, which a checkpoint cannot "
        "store.\nUse numbers, strings, lists, tuples, dictionaries, tensors and numeric arrays."
    )


def decode_state(encoded: Any, device: str) -> Any:
    """Invert `encode_state`: restore the NumPy arrays, and copy the tensors to `device`."""
    if isinstance(encoded, dict):
        if _ARRAY_KEY in encoded:
            return encoded[_ARRAY_KEY].numpy().copy()
        return {key: decode_state(value, device) for key, value in encoded.items()}
    if isinstance(encoded, (list, tuple)):
        return type(encoded)(decode_state(value, device) for value in encoded)
    return encoded.to(device, copy=True) if isinstance(encoded, Tensor) else encoded
