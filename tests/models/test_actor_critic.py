import re

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.config.network_settings import ACTIVATION_NAMES
from ensemble_rl.errors import UserError
from ensemble_rl.models import matmul
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.utils.compilation import enable_compiler, is_compiler_enabled
from tests.support import reference
from tests.support.networks import build_actor_critic, sample_inputs

parametrize_precision = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)], ids=["fp32", "bf16"]
)


def compute_reference_outputs(model, observations, policy, state, resets):
    """Return the means and the values [T, B, actions + 1], computed one row at a time."""
    sequences = []
    for index in range(len(policy)):
        lstm_state = (state.hidden[index].float(), state.cell[index])
        steps = []
        for observation, reset in zip(observations[:, index], resets[:, index]):
            mean, value, lstm_state = reference.run_network_step(
                model, observation, policy[index], None if reset else lstm_state
            )
            steps.append(torch.cat((mean, value[None])))
        sequences.append(torch.stack(steps))
    return torch.stack(sequences, 1)


def assert_matches_reference(model, tolerance):
    """Compare the outputs and the parameter gradients with those of torch's own layers."""
    inputs = sample_inputs(model)
    prediction = model(*inputs)
    actual = torch.cat((prediction.mean, prediction.value[..., None]), 2)
    expected = compute_reference_outputs(model, *inputs)
    assert_close(actual, expected, atol=tolerance, rtol=0)

    parameters = [value for name, value in model.named_parameters() if name != "log_std"]
    grad_outputs = torch.randn_like(actual)
    actual_gradients = torch.autograd.grad(actual, parameters, grad_outputs)
    expected_gradients = torch.autograd.grad(expected, parameters, grad_outputs)
    for gradient, expected_gradient in zip(actual_gradients, expected_gradients):
        assert (gradient - expected_gradient).norm() <= tolerance * expected_gradient.norm()


@pytest.mark.parametrize("lstm_units", [0, 8])
@pytest.mark.parametrize("num_policies", [1, 3, 20])
@parametrize_precision
def test_actor_critic_matches_torch_layers(lstm_units, num_policies, dtype, tolerance):
    assert_matches_reference(build_actor_critic(lstm_units, num_policies, dtype=dtype), tolerance)


@parametrize_precision
def test_actor_critic_with_mlp_first_matches_torch_layers(dtype, tolerance):
    model = build_actor_critic(before_mlp=False, dtype=dtype)
    assert model.lstm.input_size == 6
    assert model.mean_head.in_features == 8
    assert_matches_reference(model, tolerance)


@pytest.mark.parametrize("lstm_units", [0, 8])
def test_actor_critic_with_onednn_matches_torch_layers(lstm_units, monkeypatch):
    monkeypatch.setattr(matmul, "_ONEDNN_THRESHOLD", 0)
    assert_matches_reference(build_actor_critic(lstm_units), 1e-5)


def test_actor_critic_with_compiled_lstm_matches_torch_layers():
    enable_compiler()
    assert_matches_reference(build_actor_critic(compiled=True), 1e-5)
    assert is_compiler_enabled(), "The LSTM fell back to eager execution."


@pytest.mark.parametrize("activation", ACTIVATION_NAMES)
def test_actor_critic_applies_every_configurable_activation(activation):
    model = build_actor_critic(lstm_units=0, num_policies=1, activation=activation)
    observations, *other_inputs = sample_inputs(model)
    features = model.running_mean_std(observations).clamp(-5, 5)
    for layer in model.layers:
        features = getattr(torch.nn.functional, activation)(layer(features))
    assert_close(model(observations, *other_inputs).mean, model.mean_head(features))


def test_actor_critic_runs_in_every_configurable_precision():
    # The validation error lists the choices.
    with pytest.raises(UserError, match="precision") as error:
        resolve_run_spec(["precision=invalid"])
    choices = re.search(r"one of ([\w, ]+)", str(error.value)).group(1).split(", ")
    assert set(choices) == {"auto", *matmul.DTYPES}
    for choice in choices:
        dtype = matmul.DTYPES[matmul.resolve_precision(choice, torch.device("cpu"))]
        model = build_actor_critic(dtype=dtype)
        prediction = model(*sample_inputs(model))
        assert prediction.state.hidden.dtype == dtype
        assert prediction.mean.dtype == torch.float32
        assert prediction.mean.isfinite().all()
