"""Times every agent on every task family, and every subcommand, through the command line.

python -m benchmarks.product [--parts agents scaling commands] [--tasks NAME] [--agents NAME]
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.command_timing import time_command, time_training
from benchmarks.markdown import format_header, format_row

_AGENT_NAMES = ("PPO", "SAPG", "CPO", "EPO", "PBT", "CAPO")
# One task of each family.
_TASK_NAMES = (
    "AllegroKukaThrow",
    "AllegroHand",
    "FrankaCubePush",
    "Humanoid",
    "A1Parkour",
    "Hopper-v4",
)
_LSTM_TASK = "AllegroKukaReorientation"
_MLP_TASK = "Anymal"


def time_agents(task_names: Sequence[str], agent_names: Sequence[str]) -> None:
    """Print each agent's training speed on each task, with 96 and with 1,300 environments."""
    print("Frames/s (% in simulation/inference/update)\n")
    print(format_header("Task", "Environments", *agent_names))
    overheads_by_agent: dict[str, list[float]] = {agent: [] for agent in agent_names}
    for task in task_names:
        for num_envs in (96, 1300):
            settings = [f"task={task}", f"num_envs={num_envs}"]
            if task.endswith("-v4"):  # On Gymnasium, PPO and CAPO default to a horizon of 512.
                settings.append("train.params.config.horizon_length=32")
            timings = [
                time_training([*settings, f"train={agent}"], _get_timed_iterations(num_envs))
                for agent in agent_names
            ]
            print(format_row(task, f"{num_envs:,}", *timings), flush=True)
            for agent, timing in zip(agent_names, timings, strict=True):
                overheads_by_agent[agent].append(timing.overhead_seconds)
    cells = [
        f"{statistics.median(seconds):.1f}, {max(seconds):.0f}"
        for seconds in overheads_by_agent.values()
    ]
    print(format_row("Start-up and exit, s: median, maximum", "", *cells))


def time_scaling(agent_names: Sequence[str]) -> None:
    """Print the training speed for several values of `num_envs` and `num_policies`."""
    print()
    print(format_header("Task", "Agent", "Environments", "Policies", "Frames/s", text_columns=2))
    cases = [
        (task, "SAPG", num_envs, 6)
        for task in (_LSTM_TASK, _MLP_TASK)
        for num_envs in (96, 1300, 24576)
    ]
    cases += [
        (task, agent, 1300, num_policies)
        for task, agent in ((_LSTM_TASK, "CPO"), (_MLP_TASK, "CPO"), (_MLP_TASK, "PBT"))
        for num_policies in (2, 128)
    ]
    for task, agent, num_envs, num_policies in cases:
        if agent not in agent_names:
            continue
        settings = [
            f"task={task}",
            f"train={agent}",
            f"num_envs={num_envs}",
            f"num_policies={num_policies}",
        ]
        timing = time_training(settings, _get_timed_iterations(num_envs))
        print(format_row(task, agent, f"{num_envs:,}", num_policies, timing), flush=True)


def time_subcommands() -> None:
    """Print the duration of each subcommand, on one run of the default agent."""
    print()
    print(format_header("Command", "Seconds"))
    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory, "runs/0")
        video_path = run_directory / "video.mp4"
        train = ["train", f"task={_LSTM_TASK}", f"train_dir={directory}/runs", "experiment=0"]
        evaluate: list[str | Path] = ["eval", run_directory]
        arguments_by_label: dict[str, Sequence[str | Path]] = {
            "--help": ["--help"],
            "train, the main job's first iteration": [*train, "max_iterations=1"],
            "train, resumed for one more": [*train, "max_iterations=2", "resume=True"],
            "eval, 512 episodes": evaluate,
            "eval --video, one episode": [*evaluate, "--episodes", "1", "--video", video_path],
            "export": ["export", run_directory],
            "report": ["report", run_directory, "--output", Path(directory, "report.html")],
        }
        for label, arguments in arguments_by_label.items():
            print(format_row(f"`{label}`", f"{time_command(*arguments):.2f}"), flush=True)


def _get_timed_iterations(num_envs: int) -> int:
    return 6 if num_envs < 1000 else 1


def main() -> None:
    parts = ["agents", "scaling", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tasks", nargs="+", default=_TASK_NAMES)
    parser.add_argument("--agents", nargs="+", default=_AGENT_NAMES)
    options = parser.parse_args()
    if "agents" in options.parts:
        time_agents(options.tasks, options.agents)
    if "scaling" in options.parts:
        time_scaling(options.agents)
    if "commands" in options.parts:
        time_subcommands()


if __name__ == "__main__":
    main()
