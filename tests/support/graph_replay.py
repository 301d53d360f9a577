"""Emulates CUDA graphs on a CPU by replaying recorded operations on the same memory."""

import torch
from torch.utils._pytree import tree_leaves

from ensemble_rl.utils import cuda_graphs
from tests.support.host_reads import NoHostReads


class Recording(NoHostReads):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.replays = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        results = super().__torch_dispatch__(function, types, args, kwargs)
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.calls.append((function, args, kwargs or {}, results))
        return results

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for function, args, kwargs, results in self.calls:
            new_results = function(*args, **kwargs)
            for output, values in zip(tree_leaves(results), tree_leaves(new_results)):
                if isinstance(output, torch.Tensor) and output.data_ptr() != values.data_ptr():
                    output.copy_(values)


def emulate_graphs(monkeypatch):
    """Patch `CudaGraphs`, and return the list to which each capture appends its recording."""
    recordings = []

    def capture(self, function):
        with Recording() as recording:
            outputs = function()
        recordings.append(recording)
        return outputs, recording.replay

    monkeypatch.setattr(cuda_graphs, "can_capture", lambda device: True)
    monkeypatch.setattr(cuda_graphs.CudaGraphs, "_capture", capture)
    return recordings
