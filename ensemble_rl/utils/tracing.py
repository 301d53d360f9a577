"""Compiles functions for fixed shapes, by recording the operators that they dispatch.

Unlike `torch.compile`, this follows any Python code and `autograd.grad`, and checks no guards. So
every value that is not a tensor is a constant, and every tensor must keep its address.
"""

from __future__ import annotations

import copy
from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten, tree_unflatten

from ensemble_rl.utils import compilation

Result = TypeVar("Result")

_STATIC_OPTIONS = {
    # It moves a read of a buffer after an indexed write to it, which then has to copy the buffer.
    "reorder_for_locality": False,
    # It compiles and times two block sizes for each elementwise kernel.
    "triton.autotune_pointwise": False,
}


def compile_static(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile `function` at its first call with each layout of its arguments, which are tensors.

    It may read and write other tensors, and return nested tensors. If compilation fails, it runs
    eagerly. The arguments must not overlap. Tracing executes in-place arithmetic whose operands are
    all captured tensors, so the caller has to undo the first call if `function` has any.
    """
    functions_by_layout: dict[Any, Callable[..., Result]] = {}

    def run_compiled(inputs: Sequence[Tensor]) -> Result:
        layout = compilation.get_layout(inputs)
        if layout not in functions_by_layout:
            functions_by_layout[layout] = _trace_and_compile(function, inputs)
        return functions_by_layout[layout](*inputs)

    return lambda *inputs: compilation.run_with_fallback(
        lambda: run_compiled(inputs), lambda: function(*inputs)
    )


def compile_traced(
    graph: GraphModule, inputs: Sequence[Tensor], **options: object
) -> Callable[..., Any]:
    """Compile a graph of `make_fx` for the layout of `inputs`, which the caller has to keep."""
    # The compiler caches on disk only what it has compiled in a shape environment.
    mode = FakeTensorMode(shape_env=ShapeEnv())
    with tracing(TracingContext(mode)):
        fake_inputs = [mode.from_tensor(tensor, static_shapes=True) for tensor in inputs]
        # The compiler modifies the graph, so it gets a copy.
        graph = copy.deepcopy(graph)
        return compilation.compile_graph(graph, fake_inputs, size_asserts=False, **options)


def _trace_and_compile(
    function: Callable[..., Result], inputs: Sequence[Tensor]
) -> Callable[..., Result]:
    structures = []

    def call_flat(*tensors: Tensor) -> list[Tensor]:
        outputs, structure = tree_flatten(function(*tensors))
        structures.append(structure)
        return outputs

    # Separate tensors: the compiler would treat views of one buffer as possibly overlapping.
    examples = [tensor.new_empty_strided(tensor.shape, tensor.stride()) for tensor in inputs]
    # With fake tensors this takes no memory, and a data-dependent shape is an error.
    graph = make_fx(call_flat, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)
    graph, captured = _convert_attributes_to_inputs(graph)
    compiled = compile_traced(graph, [*examples, *captured], **_STATIC_OPTIONS)
    return lambda *tensors: tree_unflatten(list(compiled(*tensors, *captured)), structures[0])


def _convert_attributes_to_inputs(module: GraphModule) -> tuple[GraphModule, list[Tensor]]:
    """Append the tensors that the function reached by itself to the graph's inputs.

    Otherwise the compiler would fold their current values into its kernels.
    """
    graph = module.graph
    graph.set_codegen(torch.fx.graph.CodeGen())
    body_start = next(node for node in graph.nodes if node.op not in ("placeholder", "get_attr"))
    tensors: dict[int, Tensor] = {}
    placeholders = {}
    for node in [node for node in graph.nodes if node.op == "get_attr"]:
        tensor = getattr(module, node.target)
        if id(tensor) not in tensors:
            tensors[id(tensor)] = tensor.detach()
            with graph.inserting_before(body_start):
                placeholders[id(tensor)] = graph.placeholder(f"captured_{len(tensors)}")
        node.replace_all_uses_with(placeholders[id(tensor)])
        graph.erase_node(node)
    return GraphModule({}, graph), list(tensors.values())
