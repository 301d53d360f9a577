"""The buffers of one rollout, and their indexing."""

from __future__ import annotations

from typing import Mapping

import torch
from torch import Tensor

from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.utils.state_dict import StateDict, copy_to_cpu


class Rollout:
    """H steps of N environments. The buffers are allocated once, so CUDA graphs can use them."""

    def __init__(
        self, model: ActorCritic, blocks: EnvBlocks, horizon: int, sequence_length: int
    ) -> None:
        self.policy_of_env = blocks.policy_of_env
        self.horizon = horizon
        self.sequence_length = sequence_length
        self.num_envs = num_envs = blocks.num_envs
        zeros = model.log_std.new_zeros
        num_actions = model.log_std.shape[1]

        # These also hold step H, which is the first step of the next rollout.
        self.observations = zeros(horizon + 1, num_envs, model.num_observations)
        self.resets = zeros(horizon + 1, num_envs, dtype=torch.bool)
        self.values = zeros(horizon + 1, num_envs)
        # The LSTM state at the start of each sequence.
        self.states = model.create_initial_state(horizon // sequence_length + 1, num_envs)

        self.actions = zeros(horizon, num_envs, num_actions)
        self.means = zeros(horizon, num_envs, num_actions)
        self.log_std = zeros(blocks.num_policies, num_actions)
        self.log_probs = zeros(horizon, num_envs)
        self.rewards = zeros(horizon, num_envs)
        self.dones = zeros(horizon, num_envs, dtype=torch.bool)
        self.valid = torch.ones_like(self.dones)
        self.time_outs = torch.zeros_like(self.dones)
        self.diverged = torch.zeros_like(self.dones)
        self.final_observations: Tensor | None = None
        """[H, N, observations], allocated when the environment first reports `time_outs`."""
        self.episode_metrics: list[Mapping[str, Tensor]] = []
        """`StepInfo.episode` of each step."""

    def reset_lstm_state(self, envs: slice) -> None:
        """Reset the LSTM state of these environments at the first step of the next rollout."""
        self.resets[-1, envs] = True

    def get_behavior_policy(self, rows: Tensor) -> Tensor:
        """Return the ID of the policy that acted in each row."""
        return self.policy_of_env[rows % self.num_envs]

    def get_sequence_rows(self, starts: Tensor, steps: int | None = None) -> Tensor:
        """Return the rows [steps, S] of the sequences whose first rows are `starts` [S]."""
        offsets = torch.arange(steps or self.sequence_length, device=starts.device)
        return starts + self.num_envs * offsets[:, None]

    def get_sequence_starts(self, envs: Tensor) -> Tensor:
        """Return the first row of each sequence of these environments, earliest first."""
        first_steps = torch.arange(0, self.horizon, self.sequence_length, device=envs.device)
        return (self.num_envs * first_steps[:, None] + envs).flatten()

    def get_initial_state(self, starts: Tensor) -> LstmState:
        """Return the behavior policy's LSTM state at the first row [S] of each sequence."""
        stride = self.num_envs * self.sequence_length
        index = starts // stride * self.num_envs + starts % self.num_envs
        return LstmState(*(gather_rows(buffer, index) for buffer in self.states))

    def env_state_dict(self) -> StateDict:
        return {key: copy_to_cpu(buffer[-1]) for key, buffer in self.get_carried_buffers().items()}

    def load_env_state_dict(self, state: StateDict) -> None:
        for key, buffer in self.get_carried_buffers().items():
            buffer[-1] = state[key]

    def get_carried_buffers(self) -> dict[str, Tensor]:
        """Return the buffers whose last entry starts the next rollout, by checkpoint key."""
        return {
            "observations": self.observations,
            "resets": self.resets,
            "lstm_hidden": self.states.hidden,
            "lstm_cell": self.states.cell,
        }


def gather_rows(buffer: Tensor, rows: Tensor) -> Tensor:
    """Select rows of a [steps, N, ...] buffer by flat index. Returns [*rows.shape, ...]."""
    return buffer.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
