"""The `train` command, end to end on MuJoCo."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from ensemble_rl.cli import main
from tests.support.commands import (
    FORK_SERVER,
    ROOT,
    SMALL_NETWORK,
    config_overrides,
    load_run_checkpoint,
)
from tests.support.graph_replay import emulate_graphs
from tests.support.training_checks import assert_trained

SMALL_RUN = [
    "sim=mujoco",
    "num_envs=12",
    "max_iterations=2",
    "task.env.episodeLength=10",
    *SMALL_NETWORK,
]
SHORT_RUN = ["max_iterations=1", *config_overrides(horizon_length=2)]


def train_small(*arguments):
    return main(["train", *SMALL_RUN, *arguments])


def test_run_prints_logs_saves_and_evaluates_after_move(capsys):
    assert train_small("task=AllegroKukaThrow", "train=CPO", "experiment=a", "precision=fp32") == 0
    captured = capsys.readouterr()
    for text in ("mujoco on cpu", "fp32", "6 x 2 = 12 environments", str(Path("runs/a"))):
        assert text in captured.out
    assert all(text in captured.err for text in ("frames/s", "return", "left"))
    assert [path.name for path in Path().iterdir()] == ["runs"]

    events = EventAccumulator("runs/a/summaries").Reload()
    assert [event.step for event in events.Scalars("rewards/step")] == [192, 384]
    assert events.Scalars("episode_lengths/step")[-1].value == 9
    leader_return = events.Scalars("rewards/step")[-1].value
    assert events.Scalars("policies/return/5")[-1].value == leader_return
    assert events.Scalars("policies/return/0")[-1].value != leader_return
    tags = events.Tags()["scalars"]
    reward_terms = [events.Scalars(tag)[-1].value for tag in tags if tag.startswith("task/reward_")]
    assert sum(reward_terms) == pytest.approx(leader_return, rel=1e-4)
    for tag in ("losses/a_loss", "losses/coupling", "info/last_lr", "performance/step_time"):
        assert tag in tags
    assert events.Scalars("task/success_tolerance")[-1].value == pytest.approx(0.075)
    saved = yaml.safe_load(Path("runs/a/config.yaml").read_text())
    assert (saved["sim"], saved["train"]["params"]["config"]["num_actors"]) == ("mujoco", 12)

    shutil.move("runs/a", "moved run")
    episode_count = "train.params.config.player.games_num=7"
    assert main(["train", "test=True", "checkpoint=moved run", episode_count, "num_envs=2"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    for text in ("AllegroKukaThrow", "LSTM 8, MLP 8", "episodes 7", "length 9.000"):
        assert text in output
    assert not list(Path("runs").iterdir())


@pytest.fixture(scope="module")
def advanced_checkpoint(tmp_path_factory):
    """The path of a checkpoint whose curriculum has reached a tolerance of 0.02."""
    directory = tmp_path_factory.mktemp("advanced")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert train_small("experiment=a", "task=AllegroKukaRegrasping", "num_policies=4") == 0
        checkpoint = load_run_checkpoint("a")
    checkpoint["env_state"]["success_tolerance"] = 0.02
    torch.save(checkpoint, directory / "advanced.pth")
    return directory / "advanced.pth"


@pytest.mark.parametrize(
    ("arguments", "tolerance"),
    [
        ([], 0.02),
        (["train=SAPG", "num_policies=4"], 0.02),
        (["task.env.successTolerance=0.07"], 0.07),
        (["task=AllegroKukaThrow"], 0.075),
    ],
)
def test_checkpoint_starts_new_run_with_its_weights_and_curriculum(
    advanced_checkpoint, arguments, tolerance
):
    first = torch.load(advanced_checkpoint, weights_only=True)
    no_updates = [
        f"checkpoint={advanced_checkpoint}",
        *config_overrides(learning_rate=0, horizon_length=2),
    ]
    assert train_small("experiment=b", *no_updates, "seed=1", *arguments) == 0
    second = load_run_checkpoint("b")
    assert_close(second["model"]["latents"], first["model"]["latents"], atol=0, rtol=0)
    assert second["epoch"] == 2
    assert second["env_state"]["success_tolerance"] == pytest.approx(tolerance)


def test_population_evaluates_leader_and_starts_from_single_network(capsys):
    assert train_small("train=PBT", "num_policies=3", "experiment=a") == 0
    first = load_run_checkpoint("a")
    assert_close(first["model"], first["population"][first["leader"]]["model"], atol=0, rtol=0)
    few_episodes = ["num_envs=4", *config_overrides(player__games_num=8)]
    assert main(["train", "test=True", "checkpoint=runs/a", *few_episodes]) == 0
    assert "length 9.000" in " ".join(capsys.readouterr().out.split())

    no_updates = [
        "checkpoint=runs/a/nn/last.pth",
        *config_overrides(learning_rate=0, horizon_length=2),
    ]
    assert train_small("experiment=b", *no_updates) == 0
    for before, after in zip(first["population"], load_run_checkpoint("b")["population"]):
        assert torch.equal(after["model"]["log_std"], before["model"]["log_std"])
    assert train_small("experiment=c", "train=PPO", *no_updates) == 0
    assert train_small("experiment=d", "train=PBT", *no_updates, "checkpoint=runs/c") == 0
    population = load_run_checkpoint("d")["population"]
    assert len(population) == 8
    assert all(
        torch.equal(member["model"]["log_std"], first["model"]["log_std"]) for member in population
    )


def test_format_1_checkpoint_evaluates_and_starts_new_run(capsys):
    checkpoint_path = ROOT / "tests/data/format_1.pth"
    assert (
        main(
            [
                "train",
                "sim=mujoco",
                "test=True",
                f"checkpoint={checkpoint_path}",
                *config_overrides(player__games_num=8),
            ]
        )
        == 0
    )
    assert "length 9.000" in " ".join(capsys.readouterr().out.split())
    no_updates = ["num_envs=6", "max_iterations=1", "train.params.config.learning_rate=0"]
    assert (
        main(["train", "sim=mujoco", f"checkpoint={checkpoint_path}", "experiment=a", *no_updates])
        == 0
    )
    before = torch.load(checkpoint_path, weights_only=True)["model"]
    after = load_run_checkpoint("a")["model"]
    assert torch.equal(after["lstm.weight_ih"], before["lstm.weight_ih"])
    assert after["running_mean_std.count"] == before["running_mean_std.count"] + 6 * 16


def test_mismatched_checkpoint_is_rejected_without_run_directory(capsys):
    train_small("experiment=a", *SHORT_RUN)
    assert train_small("experiment=b", "checkpoint=runs/a", "task=AllegroKukaThrow") == 2
    assert "Shape mismatch" in capsys.readouterr().err
    assert not Path("runs/b").exists()


def test_progress_bar_shows_on_terminal_of_size_zero(monkeypatch):
    reader, terminal = os.openpty()
    with open(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        assert train_small(*SHORT_RUN) == 0
        assert "frames/s" in os.read(reader, 4096).decode(errors="ignore")
    os.close(reader)


def test_existing_run_is_never_overwritten(capsys):
    train_small("experiment=a", *SHORT_RUN)
    before = Path("runs/a/nn/last.pth").read_bytes()
    assert train_small("experiment=a", "seed=1") == 2
    assert "already exists" in capsys.readouterr().err
    assert Path("runs/a/nn/last.pth").read_bytes() == before


def test_sweep_creates_separate_runs_determined_by_seed(monkeypatch):
    # The Isaac Gym tests cover a sweep in new interpreters, each of which has to import torch.
    monkeypatch.setattr("multiprocessing.get_context", lambda method: FORK_SERVER)
    assert train_small("-m", "seed=0,0,1", "experiment=sweep") == 0
    first, repeated, other = (
        load_run_checkpoint(f"sweep/{number}")["model"] for number in range(3)
    )
    assert_close(repeated, first, atol=0, rtol=0)
    assert not torch.equal(other["log_std"], first["log_std"])


@pytest.mark.parametrize(
    ("agent", "minibatch_count"),
    # A minibatch has the samples of 250 environments. SAPG and EPO add one block to the batch, and
    # CPO also adds the leader's 167 environments for each of its 5 followers.
    [("PPO", 4), ("SAPG", 4), ("CPO", 8), ("EPO", 4), ("PBT", 4)],
)
def test_thousand_environments_train_without_dividing_evenly(agent, minibatch_count):
    sizes = [
        "num_envs=1000",
        *config_overrides(horizon_length=4, minibatch_size_per_env=1, mini_epochs=2),
    ]
    assert (
        train_small(f"train={agent}", "task=Anymal", "max_iterations=1", "experiment=a", *sizes)
        == 0
    )
    assert load_run_checkpoint("a")["frame"] == 4000
    assert_trained("a", 2 * minibatch_count)


@pytest.mark.parametrize("agent", ["CAPO", "BestOfK", "TRPO"])
def test_capo_and_baselines_train_and_evaluate_on_mujoco_task(agent):
    eager_mlp = ["train.params.network.rnn.units=0", *config_overrides(torch_compile=False)]
    assert train_small(f"train={agent}", "num_envs=25", "experiment=a", *eager_mlp) == 0
    assert_trained("a", 2 * 2 * 4)  # iterations x mini_epochs x minibatches
    assert main(["eval", "runs/a", "--episodes", "3"]) == 0


@pytest.mark.parametrize(("agent", "score"), [("capo", -1201.2), ("pbt", -1597.2)])
def test_format_1_capo_and_pbt_checkpoints_keep_their_scores(agent, score, capsys):
    checkpoint_path = ROOT / f"tests/data/format_1_{agent}.pth"
    # The scores are from commit 806e151, which weights environments equally only at such a count.
    assert main(["eval", str(checkpoint_path), "--json", "--episodes=16", "precision=fp32"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] == pytest.approx(score, rel=1e-3)


@pytest.mark.parametrize("name", ["007", "1e3", "größe 1, [a]", "$HOME", "a=b"])
def test_experiment_name_is_used_literally(name):
    assert train_small(f"experiment={name}", *SHORT_RUN) == 0
    assert load_run_checkpoint(name)["epoch"] == 1


@pytest.mark.xdist_group("warp")
@pytest.mark.parametrize("agent", ["CPO", "PBT", "CAPO"])
def test_graph_replay_gives_same_weights_as_eager_training(agent, monkeypatch):
    arguments = [f"train={agent}", "sim=warp", "sim_device=cpu", "max_iterations=5", "num_envs=8"]
    arguments += config_overrides(horizon_length=2, torch_compile=False, cuda_graphs=False)
    arguments += ["train.params.network.rnn.units=0"] * (agent == "CAPO")
    assert train_small(*arguments, "experiment=eager") == 0
    recordings = emulate_graphs(monkeypatch)
    assert train_small(*arguments, "experiment=replayed") == 0
    assert [recording.replays for recording in recordings] == [7] * 3 + [2] * 3
    assert_close(
        load_run_checkpoint("replayed")["model"],
        load_run_checkpoint("eager")["model"],
        atol=0,
        rtol=0,
    )


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "AllegroKukaReorientation" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "ensemble_rl.cli.parser" in imported and not imported & {"torch", "hydra", "numpy"}
