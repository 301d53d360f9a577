"""Splits large batches into chunks, so that peak memory and the time per row stay bounded."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.models.base import Network, Prediction, WeightsT
from ensemble_rl.models.lstm import LstmState

# A CPU is fastest when the activations of a chunk fit in its cache. A GPU is fastest with few,
# large kernels, so its limit keeps the papers' minibatch of 98,304 rows in one chunk.
_ROWS_PER_CHUNK = {"cpu": 4096, "cuda": 2**17}


def split_into_chunks(sequences: int, steps: int, device: torch.device) -> list[slice]:
    """Split `sequences` sequences of `steps` rows each into chunks of a size that suits `device`.

    The slices index sequences, so a sequence is never split.
    """
    chunk_count = -(-sequences * steps // _ROWS_PER_CHUNK[device.type])
    return split_evenly(sequences, min(sequences, chunk_count))


def split_evenly(total: int, count: int) -> list[slice]:
    """Split `range(total)` into `count` slices whose lengths differ by at most 1."""
    return [slice(total * i // count, total * (i + 1) // count) for i in range(count)]


@torch.no_grad()
def predict_in_chunks(
    model: Network[WeightsT],
    observations: Tensor,
    policy: Tensor,
    state: LstmState,
    resets: Tensor,
    weights: WeightsT | None = None,
) -> Prediction:
    """Run `Network.forward` without gradients, on one chunk of sequences at a time."""
    weights = weights or model.prepare_weights()
    predictions = [
        model(
            observations[:, chunk],
            policy[chunk],
            LstmState(state.hidden[chunk], state.cell[chunk]),
            resets[:, chunk],
            weights,
        )
        for chunk in split_into_chunks(len(policy), len(resets), policy.device)
    ]
    if len(predictions) == 1:
        return predictions[0]
    means, log_stds, values, states = zip(*predictions)
    state = LstmState(*(torch.cat(tensors) for tensors in zip(*states)))
    return Prediction(torch.cat(means, 1), torch.cat(log_stds), torch.cat(values, 1), state)
