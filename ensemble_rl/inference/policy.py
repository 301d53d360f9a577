"""Runs one policy of a checkpoint, without a simulator."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ensemble_rl.agents.registry import build_network
from ensemble_rl.errors import UserError
from ensemble_rl.models.builder import load_network
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.runs import checkpoints, directory
from ensemble_rl.runs.migrations import derive_interface


class Policy(nn.Module):
    """Maps raw observations to mean actions, scaled and clipped to the environment's range."""

    action_map: Tensor

    def __init__(self, run: str | Path, policy: int | None = None, device: str = "cpu") -> None:
        super().__init__()
        self.checkpoint = directory.find_checkpoint(str(run))
        checkpoint = checkpoints.load_checkpoint(self.checkpoint)
        self.policy_index, policy_state = checkpoints.select_policy(checkpoint, policy)
        weights = policy_state["model"]
        interface = checkpoint["interface"] or derive_interface(checkpoint)
        self.num_observations: int = interface["observations"]
        num_policies, self.num_actions = weights["log_std"].shape
        config = {
            "device": device,
            "precision": "fp32",
            "torch_compile": False,
            "num_policies": num_policies,
            "normalize_input": "running_mean_std.mean" in weights,
            "normalize_value": False,  # Only actions are computed.
        }
        params = {**checkpoint["config"]["train"]["params"], "config": config}
        with torch.random.fork_rng(devices=[]):  # Preserves the caller's RNG state.
            self.network = build_network(params, self.num_observations, self.num_actions)
        load_network(self.network, weights)
        self.network_policy_id = min(self.policy_index, self.network.leader)
        self.register_buffer(
            "action_map", torch.tensor(interface["action_map"], dtype=torch.float32)
        )
        self.to(device).requires_grad_(False).eval()
        self.reset()

    def reset(self) -> None:
        """Clear the LSTM state of all environments. The next call may use another batch size."""
        self._state: LstmState | None = None

    @torch.no_grad()
    def forward(
        self, observations: ArrayLike | Tensor, resets: ArrayLike | Tensor | None = None
    ) -> np.ndarray | Tensor:
        """Return the actions for `observations` [N, observations] or [observations].

        The result is a tensor if `observations` is one, and otherwise a NumPy array. `resets` [N]
        marks the first observations of episodes, at which the LSTM state is cleared.
        """
        inputs = torch.as_tensor(observations, dtype=torch.float32, device=self.action_map.device)
        if inputs.dim() not in (1, 2) or inputs.shape[-1] != self.num_observations:
            raise UserError(
                f"The policy takes {self.num_observations} observations, or a batch of them, "
                f"but `observations` has the shape {list(inputs.shape)}."
            )
        batch = inputs.view(-1, self.num_observations) if inputs.dim() == 1 else inputs
        state = self._state or self.network.create_initial_state(len(batch))
        if len(state.cell) != len(batch):
            raise UserError(
                f"The LSTM state has {len(state.cell)} environments, but `observations` has "
                f"{len(batch)}. Call reset()."
            )
        reset_mask = torch.as_tensor(
            False if resets is None else resets, device=batch.device
        ).bool()
        policy_ids = torch.full((len(batch),), self.network_policy_id, device=batch.device)
        prediction = self.network(batch[None], policy_ids, state, reset_mask.expand(1, len(batch)))
        self._state = prediction.state if self.network.is_rnn() else None
        actions = self.scale_actions(prediction.mean[0]).view(*inputs.shape[:-1], -1)
        return actions if isinstance(observations, Tensor) else actions.cpu().numpy()

    def scale_actions(self, means: Tensor) -> Tensor:
        """Map action means to the environment's range."""
        center, scale, low, high = self.action_map
        return (center + scale * means).maximum(low).minimum(high)
