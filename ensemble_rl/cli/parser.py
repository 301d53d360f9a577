"""The argument parser and entry point. `--help` imports neither torch, Hydra nor NumPy."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from typing import Sequence

from ensemble_rl.cli import commands
from ensemble_rl.config import CONFIG_DIR, list_config_names
from ensemble_rl.utils.processes import run_for_exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status. `arguments` defaults to `sys.argv[1:]`."""
    parser = _build_parser()
    # Overrides that follow an option are not parsed as positional arguments.
    options, unparsed = parser.parse_known_args(arguments)
    if "overrides" in options:
        options.overrides += unparsed
    elif unparsed:
        parser.error(f"unrecognized arguments: {' '.join(unparsed)}")
    # As under `python -m`, task.id and task.entry can name a module in the working directory.
    sys.path.append(os.getcwd())
    return run_for_exit_status(options.handler, options)


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser("ensemble-rl", description="Train and study RL ensembles.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    tasks = " ".join(list_config_names(CONFIG_DIR / "task"))
    agents = " ".join(list_config_names(CONFIG_DIR / "train"))
    _configure_train_parser(
        subparsers.add_parser(
            "train",
            help="train an agent, or evaluate one with test=True checkpoint=RUN",
            formatter_class=RawDescriptionHelpFormatter,
            epilog=f"task:  {tasks}\ntrain: {agents}\n\n"
            "example: ensemble-rl train task=AllegroKukaReorientation train=CPO num_envs=1536",
        )
    )
    _configure_eval_parser(
        subparsers.add_parser("eval", help="evaluate a run's policy, or record a video of it")
    )
    _configure_export_parser(
        subparsers.add_parser("export", help="write a run's policy as one ONNX file")
    )
    _configure_report_parser(
        subparsers.add_parser("report", help="compare runs on one HTML page, and as CSV")
    )
    _configure_check_parser(
        subparsers.add_parser(
            "check-isaacgym",
            help="check the Isaac Gym installation and the adapter's assumptions about its tasks",
        )
    )
    return parser


def _configure_train_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.train_agent)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep, as in seed=1,2,3")
    parser.add_argument(
        "--devices",
        metavar="LIST",
        help="with -m, run one job at a time on each listed device: cuda:0,cuda:1 or all "
        "(every GPU) or cpu,cpu",
    )
    parser.add_argument("--cfg", action="store_true", help="print the configuration and exit")
    parser.add_argument(
        "-cd", "--config-dir", help="a directory with your own task/ or train/ files"
    )


def _configure_eval_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.evaluate_policy)
    _add_policy_arguments(parser)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
    parser.add_argument(
        "--episodes", type=int, help="number of episodes (default: 512, or 20 on Gymnasium)"
    )
    parser.add_argument("--sample", action="store_true", help="sample actions (default: the mean)")
    parser.add_argument("--sim", help="simulator (default: the first that is available)")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record an .mp4 or .gif file")
    parser.add_argument("--json", action="store_true", help="print only one JSON object to stdout")


def _configure_export_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.export_policy)
    _add_policy_arguments(parser)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="ONNX file (default: next to the checkpoint)"
    )


def _configure_report_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.generate_report)
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="run directories, or their parents"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="HTML file (default: %(default)s)",
    )


def _configure_check_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.check_isaac_gym)
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="Hydra overrides, such as task=MyTask"
    )


def _add_policy_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="a checkpoint, or a run directory to use its best checkpoint"
    )
    parser.add_argument(
        "--policy", type=int, metavar="K", help="policy index (default: the leader)"
    )
