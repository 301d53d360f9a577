"""The protocol by which a component of an agent is saved in a checkpoint.

Each component writes its keys out, so renaming an attribute never changes the format. Loading is
strict: it indexes every key, and `require_checkpoint_keys` reports one that is missing.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Dict, Iterator, Protocol

from torch import Tensor

from ensemble_rl.errors import UserError

StateDict = Dict[str, Any]


class Stateful(Protocol):
    """Has state that all ranks share, and that is valid at any `num_envs`."""

    def state_dict(self) -> StateDict: ...

    def load_state_dict(self, state: StateDict) -> None: ...


class EnvStateful(Protocol):
    """Has state for one rank's environments, which is valid only while their episodes continue."""

    def env_state_dict(self) -> StateDict: ...

    def load_env_state_dict(self, state: StateDict) -> None: ...


@contextmanager
def require_checkpoint_keys(source: object = "The checkpoint") -> Iterator[None]:
    """Turn the KeyError of an incomplete checkpoint into an error that names the key."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{source} is incomplete: it lacks the key {error}.") from None


def copy_to_cpu(tensor: Tensor) -> Tensor:
    """Copy a tensor for saving: a view would be saved with its whole buffer."""
    return tensor.to("cpu", copy=True)
