"""Communication between the ranks of a torchrun launch. With one rank, nothing is communicated.

All ranks must call the functions that communicate, and in the same order.
"""

from __future__ import annotations

import os
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Iterable, Iterator, Sequence, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ensemble_rl.errors import RunError, UserError
from ensemble_rl.utils import seeding
from ensemble_rl.utils.processes import stop_when_parent_exits

Value = TypeVar("Value")

_RANK_FAILURE_MESSAGE = "Another rank of this run has failed. See its output for the cause."
_HEARTBEAT_INTERVAL_SECONDS = 1
_HEARTBEAT_TIMEOUT = timedelta(seconds=40)
_SHUTDOWN_TIMEOUT_SECONDS = 10

_world_size = 1
_rank = 0


def get_world_size() -> int:
    return _world_size


def get_rank() -> int:
    return _rank


def is_main_rank() -> bool:
    return _rank == 0


def get_local_gpu() -> str:
    """Return the device that torchrun assigned to this process, or `cuda:0` without torchrun."""
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"


def is_torchrun_launch() -> bool:
    """Return whether torchrun started more than one process."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def init_process_group(device: str) -> None:
    """Connect to the other ranks, with gloo for CPU tensors and NCCL for CUDA tensors."""
    global _world_size, _rank
    if "RANK" not in os.environ:
        raise UserError(
            "multi_gpu=True requires one process per GPU. Start them with torchrun:\n"
            "  torchrun --standalone --nproc_per_node=gpu train.py multi_gpu=True ..."
        )
    if device != "cpu":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl")
        if dist.is_torchelastic_launched():
            # A signal that torchrun does not forward, such as SIGUSR1 by default, kills only
            # torchrun, and its ranks would keep training.
            stop_when_parent_exits()
    _world_size = dist.get_world_size()
    _rank = dist.get_rank()


def get_rank_seed(seed: int) -> int:
    """Derive this rank's seed from the run's `seed`, which rank 0 uses unchanged."""
    if is_main_rank():
        return seed
    # With `seed + rank`, runs with consecutive seeds would share environments.
    return int(np.random.SeedSequence((seed, _rank)).generate_state(1)[0])


def all_reduce_sum(values: Tensor) -> Tensor:
    """Return the elementwise sum over all ranks. With one rank, the result is `values` itself."""
    if _world_size > 1:
        values = values.clone(memory_format=torch.contiguous_format)
        with _translate_communication_errors():
            dist.all_reduce(values)
    return values


def all_reduce_sum_in_place(tensors: Sequence[Tensor]) -> None:
    """Replace each of `tensors` with its sum over all ranks, using a single all-reduce."""
    if _world_size > 1:
        sums = all_reduce_sum(torch.cat([tensor.flatten() for tensor in tensors]))
        for tensor, values in zip(tensors, sums.split([tensor.numel() for tensor in tensors])):
            tensor.copy_(values.view(tensor.shape))


def all_reduce_min(value: int) -> int:
    """Return the lowest `value` of all ranks."""
    values = torch.zeros(_world_size, dtype=torch.long)
    values[_rank] = value
    return int(all_reduce_sum(values).min())


def all_reduce_any(*flags: bool) -> list[bool]:
    """Return whether each flag is set on any rank."""
    return all_reduce_sum(torch.tensor(flags).long()).bool().tolist()


def broadcast_object(value: Value) -> Value:
    """Return rank 0's `value` on every rank."""
    objects = [value]
    if _world_size > 1:
        with _translate_communication_errors():
            dist.broadcast_object_list(objects, device=torch.device("cpu"))
    return objects[0]


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` with those of rank 0."""
    if _world_size > 1:
        for tensor in tensors:
            with _translate_communication_errors():
                dist.broadcast(tensor.detach(), 0)


def gather_objects(value: Value) -> list[Value]:
    """Return every rank's `value` on rank 0. Other ranks receive their own value repeated."""
    values = [value] * _world_size
    if _world_size > 1:
        with _translate_communication_errors():
            dist.gather_object(value, values if is_main_rank() else None)
    return values


@contextmanager
def synchronize_rng() -> Iterator[None]:
    """Give the global generators of all ranks the same seed, and restore them after the block."""
    if _world_size == 1:
        yield
        return
    seed = broadcast_object(int(torch.randint(2**31, ())))
    rng_states = seeding.get_rng_states()
    seeding.seed_generators(seed)
    try:
        yield
    finally:
        seeding.set_rng_states(rng_states)


@contextmanager
def monitor_ranks() -> Iterator[None]:
    """Make all ranks exit within a minute if one raises an error in the block or is killed.

    A blocked NCCL call cannot detect that another rank exited, so a thread sends heartbeats over
    gloo.
    """
    if _world_size == 1:
        yield
        return
    _wait_for_all_ranks()  # Some ranks take minutes longer than others to build their simulator.
    block_exited = threading.Event()
    group = dist.new_group(backend="gloo", timeout=_HEARTBEAT_TIMEOUT)
    heartbeat = threading.Thread(target=_run_heartbeat, args=(group, block_exited))
    heartbeat.start()
    try:
        yield
        _wait_for_all_ranks()  # Rank 0 may still be saving a checkpoint.
    finally:
        block_exited.set()
        heartbeat.join()
        dist.destroy_process_group(group)


def _wait_for_all_ranks() -> None:
    # `dist.barrier` would use NCCL if available. A CPU tensor uses gloo, which detects a dead peer.
    all_reduce_any(False)


def _run_heartbeat(group: dist.ProcessGroup, block_exited: threading.Event) -> None:
    """Wait until any rank exits or times out, then end this process if it stays in the block."""
    exited_count = torch.zeros(())
    with suppress(RuntimeError):
        while not exited_count:
            exited_count.fill_(block_exited.wait(_HEARTBEAT_INTERVAL_SECONDS))
            dist.all_reduce(exited_count, group=group)
    if not block_exited.wait(_SHUTDOWN_TIMEOUT_SECONDS):
        print(f"error: {_RANK_FAILURE_MESSAGE}", file=sys.stderr, flush=True)
        os._exit(1)


@contextmanager
def _translate_communication_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(f"{_RANK_FAILURE_MESSAGE}\n{str(error).splitlines()[0]}") from None
