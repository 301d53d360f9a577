"""Counts the kernels of one optimizer step, and compiles them for the A100 and the H100.

It needs Triton and a CUDA build of torch, but no GPU. The exit status is 1 if a kernel fails.

python -m benchmarks.kernels [key=value ...] [--jobs TASK:AGENT ...] [--architectures 80 90]
"""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import triton

from benchmarks.kernels.fake_gpu import MULTIPROCESSOR_COUNTS
from benchmarks.kernels.steps import NUM_ENVS, RecordedStep, measure_job
from benchmarks.markdown import format_header, format_row

_DEFAULT_JOBS = ("AllegroKukaReorientation:CPO", "AllegroKukaReorientation:PPO", "ShadowHand:CPO")
_LAUNCH_HEADER = format_header(
    *("Job", "Step", "Rows", "Matrix products", "Their GB", "Other launches", "Their GB"),
    text_columns=2,
)
_COMPILATION_HEADER = format_header(
    *("Job", "Target", "Kernels", "Binaries", "Failures", "Inductor, CPU s", "Triton, CPU s"),
    text_columns=2,
)


def _parse_job(text: str) -> tuple[str, str]:
    task_name, _, agent_name = text.partition(":")
    if agent_name not in ("PPO", "SAPG", "EPO", "CPO"):
        raise argparse.ArgumentTypeError(f"expected TASK:PPO, SAPG, EPO or CPO, got {text!r}")
    return task_name, agent_name


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    architectures = list(MULTIPROCESSOR_COUNTS)
    default_jobs = [_parse_job(job) for job in _DEFAULT_JOBS]
    parser.add_argument("settings", nargs="*", help="key=value, as for `ensemble-rl train`")
    parser.add_argument("--jobs", nargs="+", type=_parse_job, default=default_jobs)
    parser.add_argument(
        "--architectures",
        nargs="+",
        type=int,
        choices=architectures,
        default=architectures,
        help="the launches are counted for the last one",
    )
    return parser.parse_args()


def _format_step(job_label: str, step_label: str, step: RecordedStep) -> str:
    cells: list[object] = []
    for is_product in (True, False):
        sizes = [each.byte_count for each in step.launches if each.is_matrix_product == is_product]
        cells += [f"{len(sizes):,}", f"{sum(sizes) / 1e9:.2f}"]
    return format_row(job_label, step_label, f"{step.row_count:,}", *cells)


def main() -> int:
    arguments = _parse_arguments()
    launch_rows = []
    compilation_rows = []
    errors = []
    for task_name, agent_name in arguments.jobs:
        label = f"{task_name}, {agent_name}"
        for architecture in arguments.architectures:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                future = pool.submit(
                    measure_job, task_name, agent_name, architecture, arguments.settings
                )
                eager_step, compiled_step, inductor_seconds, result = future.result()
            target = f"sm_{architecture}"
            errors += [f"{label}, {target}, {error}" for error in result.errors]
            counts = (result.kernel_count, result.binary_count, len(result.errors))
            seconds = (f"{inductor_seconds:.0f}", f"{result.cpu_seconds:.0f}")
            compilation_rows.append(format_row(label, target, *counts, *seconds))
        launch_rows.append(_format_step(label, "eager", eager_step))
        launch_rows.append(_format_step(label, "compiled", compiled_step))

    print(f"torch {torch.__version__}, Triton {triton.__version__}, {NUM_ENVS:,} environments\n")
    print(_LAUNCH_HEADER, *launch_rows, "", _COMPILATION_HEADER, *compilation_rows, sep="\n")
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
