"""Saves and loads the complete state of a running task, so that it resumes bit for bit.

The state consists of the simulator's tensors, the generator, and every tensor attribute of the
task and of the objects that it holds directly. A key is the attribute's path without leading
underscores: `task._helper._count` has the key `helper.count`. Paths that would share a key, such
as `x` and `_x`, keep their underscores.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Mapping

import torch
from torch import Tensor

if TYPE_CHECKING:  # It imports MuJoCo, which is unavailable on Python 3.8.
    from isaacgymenvs_tasks.tasks.task import Task

_GENERATOR_KEY = "generator"


class StateMismatchError(ValueError):
    """The keys or shapes of a saved state differ from those of the task."""


def state_dict(task: Task) -> dict[str, Tensor]:
    """Return a copy of the task's state on the CPU."""
    return {key: tensor.to("cpu", copy=True) for key, tensor in _collect_tensors(task).items()}


def load_state_dict(task: Task, state: Mapping[str, Tensor]) -> None:
    """Copy `state` into the task's tensors in place, and update the simulator's sensors.

    Raises:
        StateMismatchError: A key is missing, unexpected or has a different shape. The task is
            unchanged.
    """
    tensors = _collect_tensors(task)
    _validate_state(state, tensors)
    task.generator.set_state(state[_GENERATOR_KEY])
    del tensors[_GENERATOR_KEY]
    for key, tensor in tensors.items():
        saved = state[key].to(tensor.device)
        if not tensor.numel():
            tensor.resize_(saved.shape)
        if not torch.equal(tensor, saved):  # A constant can be an expanded, read-only view.
            tensor.copy_(saved)
    task.sim.refresh(torch.ones_like(task.clock, dtype=torch.bool))


def _collect_tensors(task: Task) -> dict[str, Tensor]:
    """Return the task's live tensors and a copy of its generator's state, by state key."""
    tensors = {f"sim.{name}": tensor for name, tensor in task.sim.state().items()}
    for path, value in task.collect_attributes().items():
        if isinstance(value, Tensor):
            tensors[path] = value
    tensors[_GENERATOR_KEY] = task.generator.get_state()

    keys = {path: ".".join(name.lstrip("_") for name in path.split(".")) for path in tensors}
    key_counts = Counter(keys.values())
    return {key if key_counts[key] == 1 else path: tensors[path] for path, key in keys.items()}


def _validate_state(state: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> None:
    for key, tensor in tensors.items():
        if key not in state:
            raise StateMismatchError(f"Missing key {key!r} in the saved task state.")
        # An empty tensor receives its shape in the first step.
        if tensor.numel() and tensor.shape != state[key].shape:
            raise StateMismatchError(
                f"Shape mismatch for key {key!r}: the saved task state has "
                f"{list(state[key].shape)}, the task expects {list(tensor.shape)}."
            )
    for key in state:
        if key not in tensors:
            raise StateMismatchError(f"Unexpected key {key!r} in the saved task state.")
