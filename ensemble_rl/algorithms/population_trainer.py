"""One compiled and replayed optimizer step, which the members of a population use in turn."""

from __future__ import annotations

import copy
from typing import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from ensemble_rl.algorithms.optimization import count_minibatches
from ensemble_rl.algorithms.ppo import PPO, TUNABLE_LOSS_SETTINGS
from ensemble_rl.algorithms.static_step import SIZE_MULTIPLE, StaticStep
from ensemble_rl.config.ppo_settings import PPOSettings
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.builder import should_compile
from ensemble_rl.rollout.batches import Sequences
from ensemble_rl.rollout.storage import Rollout

_TENSOR_SETTINGS = (*TUNABLE_LOSS_SETTINGS, "grad_norm")
# On a CPU, dispatch is a large part of an eager step with at most this many rows.
_SMALL_MINIBATCH_ROWS = 256
# With fewer members, short runs on a CPU would not recover the time of compilation.
_MIN_MEMBERS_TO_COMPILE = 16


class PopulationTrainer(PPO):
    """Copies a member into its own network and optimizer, trains that, and copies the result back.

    `StaticStep` requires fixed addresses. The copies provide them, and the hyperparameters of a
    step are tensors, so neither another member nor a mutation needs a new compilation or capture.
    """

    def __init__(self, members: Sequence[PPO], rollout: Rollout, num_privileged: int) -> None:
        """`members` have networks of one architecture, of the class `ActorCritic`."""
        first = members[0]
        model = copy.deepcopy(first.model)
        device = model.log_std.device
        sequence_count = max(_count_minibatch_sequences(member, rollout) for member in members)
        is_small = sequence_count * rollout.sequence_length <= _SMALL_MINIBATCH_ROWS
        on_cpus = is_small and len(members) >= _MIN_MEMBERS_TO_COMPILE
        model.compiled = should_compile(first.settings.torch_compile, device, on_cpus)
        # The default multiple could be several times the size of a small minibatch.
        self._size_multiple = sequence_count if is_small else SIZE_MULTIPLE
        self._tensor_settings = {name: torch.zeros((), device=device) for name in _TENSOR_SETTINGS}
        optimizer = torch.optim.Adam(model.parameters(), **first.optimizer.defaults)
        with torch.random.fork_rng(devices=[]):  # A privileged critic initializes its weights.
            super().__init__(first.settings, model, optimizer, first.blocks, num_privileged)

    def create_static_step(self, optimizer: Optimizer) -> StaticStep:
        captures = self.settings.cuda_graphs is not False
        return StaticStep(optimizer, self.model.compiled, captures, self._size_multiple)

    def train_member(
        self, member: PPO, rollout: Rollout, sequences: Sequences
    ) -> dict[str, Tensor]:
        """Have the effect of `PPO.run_mini_epochs` on `member`, and return its metrics."""
        trained_tensors = _get_trained_tensors(self)
        member_tensors = _get_trained_tensors(member)
        _copy_tensors(trained_tensors, member_tensors)
        _copy_tensors([*self.model.buffers()], [*member.model.buffers()])
        self.settings = self._convert_settings(member.settings)
        self.optimizer_steps = member.optimizer_steps

        metrics = self.run_mini_epochs(rollout, sequences)

        _copy_tensors(member_tensors, trained_tensors)
        member.optimizer_steps = self.optimizer_steps
        return metrics

    def _convert_settings(self, settings: PPOSettings) -> PPOSettings:
        """Return a copy of `settings` whose `_TENSOR_SETTINGS` are this trainer's tensors."""
        converted = copy.copy(settings)
        for name, tensor in self._tensor_settings.items():
            setattr(converted, name, tensor.fill_(getattr(settings, name)))
        return converted


def create_population_trainer(
    members: Sequence[PPO], rollout: Rollout, num_privileged: int
) -> PopulationTrainer | None:
    """Return a trainer for `members`, or None if their steps are neither compiled nor captured."""
    if not isinstance(members[0].model, ActorCritic):  # rl-games' layers always run eagerly.
        return None
    trainer = PopulationTrainer(members, rollout, num_privileged)
    return trainer if trainer.static_step.is_enabled else None


def _count_minibatch_sequences(member: PPO, rollout: Rollout) -> int:
    """Return the number of sequences in the largest minibatch of `member`."""
    length = rollout.sequence_length
    sequence_count = member.blocks.num_envs * rollout.horizon // length
    minibatch_size = member.settings.effective_minibatch_size
    return -(-sequence_count // count_minibatches(sequence_count, length, minibatch_size))


def _get_trained_tensors(algorithm: PPO) -> list[Tensor]:
    """Return the tensors that `run_mini_epochs` changes. Creates Adam's state if it has none."""
    optimizer = algorithm.optimizer
    tensors = [algorithm.learning_rate]
    for parameter in optimizer.param_groups[0]["params"]:
        state = optimizer.state[parameter]
        if not state:
            state["step"] = parameter.new_zeros(())
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
        tensors += (parameter, state["step"], state["exp_avg"], state["exp_avg_sq"])
    return tensors


@torch.no_grad()
def _copy_tensors(targets: list[Tensor], sources: list[Tensor]) -> None:
    torch._foreach_copy_(targets, sources)
