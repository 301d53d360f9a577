"""Fuses the stages of a task's step into few kernels, after checking them against eager."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ensemble_rl.utils import compilation
from ensemble_rl.utils.cuda_graphs import CudaGraphs
from ensemble_rl.utils.tracing import compile_static

if TYPE_CHECKING:  # It imports MuJoCo, which Python 3.8 does not have.
    from isaacgymenvs_tasks.tasks.task import Task

Stage = Callable[..., Any]

# Compilation waits for this many steps, so that it does not delay the first iteration.
UNCOMPILED_STEPS = 64
_TOLERANCE = 1e-3
# Fused kernels round differently, which can flip a comparison with a threshold in a few rows.
_MAX_MISMATCH_FRACTION = 0.001


class StageCompiler:
    """Replays a task's stages from CUDA graphs, and replaces them with compiled ones later."""

    def __init__(self, task: Task, is_enabled: bool) -> None:
        self._task = task
        self._graphs = CudaGraphs(task.device, task.generator, task.collect_attributes)
        self.is_enabled = is_enabled

    def wrap(self, stage: Stage) -> Stage:
        call_count = 0
        current = self._graphs.wrap(stage)

        def run(*inputs: Tensor) -> Any:
            nonlocal call_count, current
            # A trace runs no Python either, so only a stage that can be replayed is compiled.
            if call_count == UNCOMPILED_STEPS and self.is_enabled and self._graphs.is_replaying:
                compiled = self._compile(stage, inputs)
                current = self._graphs.wrap(compiled) if compiled else current
            call_count += 1
            return current(*inputs)

        return run

    def _compile(self, stage: Stage, inputs: Sequence[Tensor]) -> Stage | None:
        """Return the checked, compiled `stage`, or None. The task's state is left unchanged."""
        if not compilation.is_compiler_enabled():
            return None
        task = self._task
        clock = task.clock.clone()
        try:
            task.clock[::2] = task.episode_length  # So that the check includes resets.
            compiled = _compile_and_check(stage, inputs)
        except Exception as error:
            # The cause lies in this task, so the learner keeps its compiled code.
            self.is_enabled = False
            cause = compilation.describe_error(error)
            compilation.report_fallback(f"compilation of {type(task).__name__} ended with {cause}")
            return None
        finally:
            task.clock.copy_(clock)
        return compiled if compilation.is_compiler_enabled() else None


class _EffectRecorder(TorchDispatchMode):
    """Records the real tensors and the random operators that a call on fake tensors uses."""

    def __init__(self, fake_mode: FakeTensorMode) -> None:
        super().__init__()
        self._fake_mode = fake_mode
        self.tensors: dict[int, Tensor] = {}
        self.generators: list[torch.Generator] = []
        self.samplers: list[Callable[[], Tensor]] = []

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if _is_random(operator):
            if _list_tensors((args, kwargs)) or kwargs.get("generator") is None:
                raise NotImplementedError(f"Use the task's uniform or normal, not {operator}")
            self.generators.append(kwargs["generator"])
            self.samplers.append(partial(operator, *args, **kwargs))
        # `FakeTensorMode` would execute arithmetic whose operands are all real, even in place.
        args, kwargs = tree_map_only(Tensor, self._convert_to_fake, (args, kwargs))
        return operator(*args, **kwargs)

    def _convert_to_fake(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        self.tensors[id(tensor)] = tensor
        return self._fake_mode.from_tensor(tensor)


class _SampleSubstitution(TorchDispatchMode):
    """Replaces the result of each random operator with the next of `samples`."""

    def __init__(self, samples: Iterator[Tensor]) -> None:
        super().__init__()
        self._samples = samples

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _is_random(operator):
            return next(self._samples).clone()  # The stage may modify it in place.
        return operator(*args, **(kwargs or {}))


def _list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _compile_and_check(stage: Stage, inputs: Sequence[Tensor]) -> Stage:
    """Compile `stage` with its random samples as inputs, which keeps the generator's stream exact.

    Raises an exception if `stage` cannot be traced, or if its effects differ from the eager ones.
    """
    with FakeTensorMode(allow_non_fake_inputs=True) as mode, _EffectRecorder(mode) as effects:
        stage(*inputs)
    input_count = len(inputs)

    @compile_static
    def run_with_samples(*tensors: Tensor) -> Any:
        with _SampleSubstitution(iter(tensors[input_count:])):
            return stage(*tensors[:input_count])

    def run_compiled(*tensors: Tensor) -> Any:
        # Each layout would be compiled separately, and a graph's static inputs are contiguous.
        contiguous = [tensor.contiguous() for tensor in tensors]
        return run_with_samples(*contiguous, *(sample() for sample in effects.samplers))

    expected_values, expected_streams = _measure_effects(partial(stage, *inputs), effects)
    _measure_effects(partial(run_compiled, *inputs), effects)  # Tracing can write to real tensors.
    values, streams = _measure_effects(partial(run_compiled, *inputs), effects)
    if not (
        len(values) == len(expected_values)
        and all(map(_matches, values, expected_values))
        and all(map(torch.equal, streams, expected_streams))
    ):
        raise RuntimeError("the compiled step does not reproduce the eager result")
    return run_compiled


def _measure_effects(
    function: Callable[[], Any], effects: _EffectRecorder
) -> tuple[list[Tensor], list[Tensor]]:
    """Call `function` and undo it. Return its outputs and tensors, and its generators' states."""
    tensors = list(effects.tensors.values())
    saved_tensors = [tensor.clone() for tensor in tensors]
    saved_states = [generator.get_state() for generator in effects.generators]
    try:
        outputs = _list_tensors(function())
        states = [generator.get_state() for generator in effects.generators]
        return [tensor.clone() for tensor in (*outputs, *tensors)], states
    finally:
        for tensor, saved in zip(tensors, saved_tensors):
            if not torch.equal(tensor, saved):  # A constant can be an expanded, read-only view.
                tensor.copy_(saved)
        for generator, state in zip(effects.generators, saved_states):
            generator.set_state(state)


def _matches(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if not actual.numel():
        return True
    is_close = torch.isclose(actual, expected, _TOLERANCE, _TOLERANCE, equal_nan=True)
    is_row_close = is_close.reshape(len(actual) if actual.dim() else 1, -1).all(1)
    return bool((~is_row_close).sum() <= _MAX_MISMATCH_FRACTION * len(is_row_close))
