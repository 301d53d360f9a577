import torch
from torch.utils._python_dispatch import TorchDispatchMode

_SYNCS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NoHostReads(TorchDispatchMode):
    """Counts operations, and fails on any that would synchronize a GPU with the host."""

    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.index.Tensor:  # Only a mask has a data-dependent shape.
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        else:
            assert not _SYNCS & set(function.tags), function
        assert function is not torch.ops.aten.lift_fresh.default, "a copy from the host"
        self.operations += 1
        return function(*args, **(kwargs or {}))
