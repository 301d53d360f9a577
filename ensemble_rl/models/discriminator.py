"""CPO's discriminator, which predicts the acting policy from an observation and an action."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor, nn

from ensemble_rl.models import mlp
from ensemble_rl.models.matmul import linear


class Discriminator(nn.Module):
    """An ELU classifier with hidden layers in `dtype` and an fp32 head."""

    def __init__(
        self, num_inputs: int, units: Sequence[int], num_policies: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.layers = mlp.build_layers(num_inputs, units)
        self.head = mlp.build_linear(units[-1], num_policies)

    def forward(self, observations: Tensor, actions: Tensor, policy: Tensor) -> Tensor:
        """Return log D(policy | observation, action) [R].

        The inputs are `observations` [R, observations], `actions` [R, actions] and `policy` [R].
        """
        inputs = torch.cat((observations.to(self.dtype), actions.to(self.dtype)), 1)
        layers = mlp.cast_layers(self.layers, self.dtype)
        features = mlp.run_layers(inputs, layers, mlp.ACTIVATIONS["elu"])
        logits = linear(features.float(), self.head.weight, self.head.bias)
        return logits.log_softmax(1).gather(1, policy[:, None]).squeeze(1)
