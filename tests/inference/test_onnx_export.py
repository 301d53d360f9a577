from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import ensemble_rl
from ensemble_rl.cli import main
from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.runner.builder import build_player
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import ROOT, config_overrides, run_train_command
from tests.support.rl_games_project import CENTRAL_VALUE_CONFIG, create_runner

NETWORK = "train.params.network."
KUKA = (
    "task=AllegroKukaRegrasping",
    "num_envs=12",
    "task.env.episodeLength=70",
    f"{NETWORK}mlp.units=[32,16]",
    *config_overrides(horizon_length=4, seq_length=4),
)
PENDULUM = (
    "task=Gymnasium",
    "task.id=Pendulum-v1",
    "+task.env.max_episode_steps=70",
    *config_overrides(horizon_length=32),
)
NUM_ENVS = 8
STEP_COUNT = 200


class ExportCase(NamedTuple):
    task: tuple
    overrides: list
    state_width: int = 0
    action_scale: int = 1
    policy_index: int | None = None


CASES = {
    "mlp": ExportCase(KUKA, ["train=SAPG", f"{NETWORK}rnn.units=0"]),
    "lstm": ExportCase(
        KUKA, ["train=CPO", f"{NETWORK}rnn.units=24"], state_width=48, policy_index=1
    ),
    "lstm_after_mlp": ExportCase(
        KUKA,
        ["train=PPO", f"{NETWORK}rnn.units=8", f"{NETWORK}rnn.before_mlp=False"],
        state_width=16,
    ),
    "stacked_with_scaled_actions": ExportCase(PENDULUM, ["train=CAPO"], action_scale=2),
}


class OnnxPolicy:
    """Runs an exported file as a deployment would, with only onnxruntime and NumPy."""

    def __init__(self, path, batch_size):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Idle worker threads would busy-wait between steps.
        self._session = onnxruntime.InferenceSession(str(path), options)
        self._states = {
            state.name: np.zeros((batch_size, state.shape[1]), np.float32)
            for state in self._session.get_inputs()[1:]
        }

    def __call__(self, observations, resets):
        for state in self._states.values():
            state[resets] = 0
        inputs = {"observations": observations, **self._states}
        actions, *next_states = self._session.run(None, inputs)
        self._states = dict(zip(self._states, next_states))
        return actions


class Recording(NamedTuple):
    env: object
    observations: torch.Tensor
    """[STEP_COUNT, NUM_ENVS, observations]"""
    resets: torch.Tensor
    """[STEP_COUNT, NUM_ENVS]"""


@pytest.fixture(scope="module")
def recordings():
    """Cache one `Recording` per task, because simulation takes longer than inference."""
    return {}


def record_random_episodes(spec):
    env = create_env_factory(to_dict(spec.config), spec.hardware)(NUM_ENVS, 0)
    action_shape = (NUM_ENVS, *env.get_env_info()["action_space"].shape)
    generator = torch.Generator().manual_seed(0)
    observations = [env.reset().clone()]
    resets = [torch.zeros(NUM_ENVS, dtype=torch.bool)]
    while len(observations) < STEP_COUNT:
        next_observations, _, dones, _ = env.step(torch.randn(action_shape, generator=generator))
        observations.append(next_observations.clone())
        resets.append(dones.clone())
    return Recording(env, torch.stack(observations), torch.stack(resets))


def get_shapes(values):
    """Map the name of each ONNX input or output to its shape."""
    return {
        value.name: [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim]
        for value in values
    }


def assert_has_documented_interface(path, policy, state_width):
    model = onnx.load(path)
    inputs = {"observations": ["batch", policy.num_observations]}
    outputs = {"actions": ["batch", policy.num_actions]}
    if state_width:
        inputs["state"] = ["batch", state_width]
        outputs["next_state"] = ["batch", state_width]
    assert get_shapes(model.graph.input) == inputs
    assert get_shapes(model.graph.output) == outputs
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert str(ROOT).encode() not in Path(path).read_bytes()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_exported_and_loaded_policies_match_player(case, recordings):
    settings = config_overrides(learning_rate=0.01, mini_epochs=2, torch_compile=False)
    arguments = ["sim_device=cpu", "experiment=a", "max_iterations=2", *settings]
    assert run_train_command(*case.task, *case.overrides, *arguments) == 0
    policy_option = [] if case.policy_index is None else ["--policy", str(case.policy_index)]
    assert main(["export", "runs/a", "--output", "a.onnx", *policy_option]) == 0
    policy = ensemble_rl.load_policy("runs/a", case.policy_index)
    assert_has_documented_interface("a.onnx", policy, case.state_width)

    spec = resolve_run_spec(
        [
            "checkpoint=runs/a",
            "test=True",
            "precision=fp32",
            "sim_device=cpu",
            "rl_device=cpu",
            f"num_envs={NUM_ENVS}",
            *config_overrides(player__policy=case.policy_index or "null"),
        ]
    )
    if case.task not in recordings:
        recordings[case.task] = record_random_episodes(spec)
    env, observations, resets = recordings[case.task]
    assert (resets.sum(0) >= 2).all()
    player = build_player(spec, env)
    means = [player.get_action(inputs, True, mask) for inputs, mask in zip(observations, resets)]
    expected = case.action_scale * torch.stack(means).clamp(-1, 1).numpy()

    for batch_size in (1, NUM_ENVS):
        steps = list(zip(observations[:, :batch_size].numpy(), resets[:, :batch_size].numpy()))
        policy.reset()
        for compute_actions in (OnnxPolicy("a.onnx", batch_size), policy):
            actions = np.stack([compute_actions(*step) for step in steps])
            np.testing.assert_allclose(actions, expected[:, :batch_size], atol=1e-5, rtol=0)


def test_exported_rl_games_network_matches_player_without_privileged_states():
    overrides = {
        "network.rnn": {"name": "gru", "units": 4, "layers": 2},
        "network.separate": True,
        "config.central_value_config": CENTRAL_VALUE_CONFIG,
    }
    create_runner("cpo", overrides).run({"train": True})
    assert main(["export", "runs/run/nn/reach.pth"]) == 0
    player = create_runner("cpo", overrides).create_player()
    player.restore("runs/run/nn/reach.pth")
    player.get_batch_size(torch.zeros(5, 1), 1)
    player.init_rnn()
    onnx_policy = OnnxPolicy("runs/run/nn/reach.onnx", 5)
    for observations in 1 + 2 * torch.rand(6, 5, 1):
        actions = onnx_policy(observations.numpy(), np.zeros(5, bool))
        np.testing.assert_allclose(actions, player.get_action(observations, True), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--policy 4", "has 0 to 3"),
        ("--output a.pth", "an .onnx file"),
        ("--output no/a.onnx", "existing directory"),
    ],
)
def test_export_rejects_invalid_arguments(arguments, message, capsys):
    assert main(["export", str(ROOT / "tests/data/format_2.pth"), *arguments.split()]) == 2
    assert message in capsys.readouterr().err
