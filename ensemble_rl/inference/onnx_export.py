"""Exports one step of a policy to ONNX, by tracing the network's own `forward`."""

from __future__ import annotations

import logging
import platform
import sys
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from ensemble_rl.errors import UserError
from ensemble_rl.inference.policy import Policy
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.utils.files import write_atomically

_OPSET_VERSION = 18
# `torch.export` treats an example size of 0 or 1 as a constant.
_EXAMPLE_BATCH_SIZE = 3


def export_run(run: str, number: int | None, output: Path | None) -> None:
    """Export policy `number` of `run`, which is a run directory or a checkpoint, to `output`.

    The defaults are the leader, and a file in the directory of the checkpoint.
    """
    if sys.version_info < (3, 11):
        raise UserError(
            f"Export requires Python 3.11 or later, but this is {platform.python_version()}. "
            "It needs no simulator, so it can run on another machine."
        )
    policy = Policy(run, number)
    stem = policy.checkpoint.stem + ("" if number is None else f"_policy_{number}")
    output = output or policy.checkpoint.with_name(f"{stem}.onnx")
    if output.suffix != ".onnx" or not output.parent.is_dir():
        raise UserError(f"--output {output} must be an .onnx file in an existing directory.")
    widths = export_policy(policy, output)
    shapes = ", ".join(f"{name} [N, {width}]" for name, width in widths.items())
    print(f"Wrote policy {policy.policy_index} of {policy.checkpoint} to {output}\n{shapes}")


@torch.no_grad()
def export_policy(policy: Policy, output: Path) -> dict[str, int]:
    """Write `policy` to the file `output`, and return the width of each input and output."""
    step = _PolicyStep(policy).eval()
    input_widths = {"observations": policy.num_observations}
    output_widths = {"actions": policy.num_actions}
    if step.state_width:
        input_widths["state"] = step.state_width
        output_widths["next_state"] = step.state_width
    batch_dimension = torch.export.Dim("batch")
    # The exporter warns and logs about its own internals.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            step,
            tuple(torch.zeros(_EXAMPLE_BATCH_SIZE, width) for width in input_widths.values()),
            input_names=list(input_widths),
            output_names=list(output_widths),
            dynamic_shapes=[{0: batch_dimension} for _ in input_widths],
            opset_version=_OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # The stack traces contain local file paths.
    write_atomically(output, program.model_proto.SerializeToString())
    return {**input_widths, **output_widths}


class _PolicyStep(nn.Module):
    """Adapts `Network.forward` to the inputs and outputs of the ONNX file."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        # Weights that are prepared before tracing become constants of the graph.
        self._weights = policy.network.prepare_weights()
        initial_state = policy.network.create_initial_state()
        self._hidden_width = len(initial_state.hidden)
        self.state_width = self._hidden_width + len(initial_state.cell)

    def forward(self, observations: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return the actions [N, actions] and, for a recurrent network, the next state.

        `state` [N, state_width] is the hidden state followed by the cell state.
        """
        if state is None:
            state = observations[:, :0]
        # The policy ID and the resets broadcast over the batch, so they fold into constants too.
        prediction = self.policy.network(
            observations[None],
            torch.full((1,), self.policy.network_policy_id),
            LstmState(state[:, : self._hidden_width], state[:, self._hidden_width :]),
            torch.zeros(1, 1, dtype=torch.bool),
            self._weights,
        )
        actions = self.policy.scale_actions(prediction.mean[0])
        if not self.state_width:
            return (actions,)
        return actions, torch.cat(prediction.state, 1)
