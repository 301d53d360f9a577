import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ensemble_rl.agents import player
from ensemble_rl.cli import main
from tests.support.gymnasium_tasks import get_task_id, get_task_overrides

SHORT_RUN = [
    "max_iterations=1",
    "train.params.config.horizon_length=16",
    "train.params.config.mini_epochs=1",
    "train.params.config.torch_compile=False",
    "experiment=a",
]
STOPPING_TASK = [*get_task_overrides("OptimalStopping"), "+task.env.limit_is_terminal=False"]
PRINTING_MODULE_SOURCE = """
import ctypes
import gymnasium

ctypes.CDLL(None).puts(b"from C")
print("from Python")
gymnasium.register("Custom-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=7)
"""


def run_eval(capsys, *arguments):
    capsys.readouterr()
    assert main(["eval", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("task", ["Counter", "NextStep"])
def test_eval_json_summarizes_complete_episodes(task, capsys):
    assert main(["train", *get_task_overrides(task), "train=CAPO", *SHORT_RUN]) == 0
    # Each of 8 environments runs two episodes, whose returns are 1 + 2 and 1 + 2 + 3.
    assert run_eval(capsys, "runs/a", "--episodes", "16") == {
        "episodes": 16,
        "invalid_episodes": 0,
        "return_mean": 4.5,
        "return_std": 1.5,
        "length_mean": 2.5,
        "length_std": 0.5,
        "metric": "return",
        "metric_value": 4.5,
        "policy": 0,
        "actions": "mean",
        "task": get_task_id(task),
        "sim": "gymnasium",
        "seed": 42,
        "checkpoint": str(Path("runs/a/nn/best.pth")),
    }


def test_eval_without_time_limit_fails_and_names_working_remedy(capsys, monkeypatch):
    monkeypatch.setattr(player, "_MIN_TIMEOUT_STEPS", 20)
    task = ["task=Gymnasium", "task.id=Pendulum-v1", "+task.env.max_episode_steps=-1"]
    assert main(["train", *task, "train=TRPO", *SHORT_RUN]) == 0
    assert main(["eval", "runs/a"]) == 2
    assert "after 20 steps. The task declares no time limit" in capsys.readouterr().err
    scores = run_eval(capsys, "runs/a", "+task.env.max_episode_steps=30", "--episodes", "1")
    assert scores["length_mean"] == 30


def test_eval_uses_requested_policy_and_action_mode(capsys):
    overrides = ["train=SAPG", "num_policies=2", "train.params.network.mlp.units=[1]"]
    assert main(["train", *STOPPING_TASK, *SHORT_RUN, *overrides]) == 0
    checkpoint = torch.load("runs/a/nn/last.pth", weights_only=True)
    model = checkpoint["model"]
    for name in ("layers.0.weight", "layers.0.bias", "mean_head.bias"):
        model[name].zero_()
    model["layers.0.weight"][0, 1] = 1
    model["mean_head.weight"][0, 0] = 1
    model["latents"][:, 0] = torch.tensor([0.1, -0.1])  # The follower stops; the leader continues.
    torch.save(checkpoint, "edited.pth")

    leader = run_eval(capsys, "edited.pth")
    assert (leader["policy"], leader["return_mean"]) == (1, 1)
    follower = run_eval(capsys, "edited.pth", "--policy", "0")
    assert (follower["policy"], follower["return_mean"]) == (0, 2)
    sampled = run_eval(capsys, "edited.pth", "--sample", "--episodes", "200")
    assert sampled["actions"] == "sampled"
    # The leader's action is about N(-0.1, 1), which is positive with probability 0.46.
    assert sampled["return_mean"] == pytest.approx(1.46, abs=0.1)
    assert main(["eval", "edited.pth", "--policy", "2"]) == 2
    assert "from 0 to 1" in capsys.readouterr().err


def test_eval_loads_any_pbt_member_from_last_checkpoint(capsys):
    assert main(["train", *STOPPING_TASK, *SHORT_RUN, "train=PBT", "num_policies=2"]) == 0
    checkpoint = torch.load("runs/a/nn/last.pth", weights_only=True)
    leader_index = checkpoint["leader"]
    other_index = 1 - leader_index
    checkpoint["model"]["mean_head.bias"][:] = -9
    checkpoint["population"][other_index]["model"]["mean_head.bias"][:] = 9
    torch.save(checkpoint, "edited.pth")

    leader = run_eval(capsys, "edited.pth")
    assert (leader["policy"], leader["return_mean"]) == (leader_index, 1)
    other = run_eval(capsys, "edited.pth", "--policy", str(other_index))
    assert (other["policy"], other["return_mean"]) == (other_index, 2)
    assert main(["eval", "runs/a", "--policy", str(other_index)]) == 2
    assert "nn/last.pth" in capsys.readouterr().err


def test_eval_json_excludes_output_of_module_in_working_directory():
    Path("printing_task.py").write_text(PRINTING_MODULE_SOURCE)
    task = ["task=Gymnasium", "task.id=printing_task:Custom-v0"]
    assert main(["train", *task, "train=TRPO", *SHORT_RUN]) == 0
    # Unlike `python -m`, the console script does not have the working directory on sys.path.
    script = Path(sys.executable).with_name("ensemble-rl")
    result = subprocess.run(
        [script, "eval", "runs/a", "--json"], capture_output=True, text=True, check=True
    )
    assert json.loads(result.stdout)["length_mean"] == 7
    assert "from C" in result.stderr
    assert "from Python" in result.stderr
