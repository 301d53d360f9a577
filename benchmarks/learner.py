"""Times ensemble-rl's learners and stock rl-games PPO on a dummy environment.

python -m benchmarks.learner [--device cuda:0] [--networks lstm mlp] [--num-envs N]
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence

import torch

from benchmarks.isolation import run_in_new_process
from benchmarks.learner_cases import WORKLOADS, BenchmarkCase, Measurement, measure_case
from benchmarks.markdown import format_header, format_row

_NUM_GPU_ENVS = 24576
_AGENT_NAMES = ("PPO", "SAPG", "CPO")
# Each is an agent, a description and a setting. They run only in the first requested precision.
_VARIANTS = (
    ("CPO", "one follower", "train.params.config.couple_to_one_follower=True"),
    ("EPO", "64 policies", "num_policies=64"),
    ("EPO", "128 policies", "num_policies=128"),
    ("PBT", "8 members", "num_policies=8"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--networks", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--precisions", nargs="+", default=["auto", "fp32"], help="ensemble-rl's precisions"
    )
    parser.add_argument("--num-envs", type=int)
    parser.add_argument(
        "--iterations", type=int, default=5, help="timed iterations; the median is reported"
    )
    parser.add_argument("--rounds", type=int, default=2, help="the fastest round is reported")
    parser.add_argument("--no-variants", action="store_true", help="time only PPO, SAPG and CPO")
    options = parser.parse_args()

    device = options.device
    cases = _list_cases(device, options.precisions, include_variants=not options.no_variants)
    print(f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads")
    for name in options.networks:
        workload = WORKLOADS[name]
        num_envs = options.num_envs or (workload.num_cpu_envs if device == "cpu" else _NUM_GPU_ENVS)
        print(f"\n{workload.description}, {num_envs:,} environments\n")
        rounds: dict[BenchmarkCase, list[Measurement]] = {case: [] for case in cases}
        # The rounds are interleaved, so that a temporary slowdown does not bias one case.
        for _ in range(options.rounds):
            for case, measurements in rounds.items():
                measurement = run_in_new_process(
                    measure_case, case, workload, num_envs, device, options.iterations
                )
                measurements.append(measurement)
        _print_table({case: _combine_rounds(measurements) for case, measurements in rounds.items()})


def _list_cases(
    device: str, precisions: Sequence[str], include_variants: bool
) -> list[BenchmarkCase]:
    # Stock mixed precision is CUDA autocast, which has no effect on a CPU.
    stock_precisions = ["fp32"] if device == "cpu" else ["fp32", "bf16"]
    cases = [
        BenchmarkCase(f"stock PPO, {mode}", "PPO", precision, is_stock=True, torch_compile=compiled)
        for precision in stock_precisions
        for mode, compiled in (("eager", False), ("compiled", True))
    ]
    for precision in precisions:
        cases += [BenchmarkCase(name, name, precision) for name in _AGENT_NAMES]
        if include_variants and precision == precisions[0]:
            cases += [
                BenchmarkCase(f"{name}, {description}", name, precision, settings=(setting,))
                for name, description, setting in _VARIANTS
            ]
    return cases


def _combine_rounds(rounds: Sequence[Measurement]) -> Measurement:
    """Return each field's maximum: the best speed, and the worst memory use and start-up time."""
    precisions, *numeric_fields = zip(*rounds, strict=True)
    return Measurement(precisions[0], *map(max, numeric_fields))


def _print_table(results: Mapping[BenchmarkCase, Measurement]) -> None:
    """Print a row per case, with ratios to stock PPO's highest speed and lowest peak memory."""
    stock_results = [result for case, result in results.items() if case.is_stock]
    fastest_stock = max(stock_results, key=lambda result: result.frames_per_second)
    min_stock_bytes = min(result.peak_bytes for result in stock_results)
    header = format_header(
        "Learner",
        "Precision",
        "Frames/s",
        f"x stock {fastest_stock.precision}",
        "Diagnostics",
        "Peak GB",
        "x stock",
        "Start-up s",
        text_columns=2,
    )
    print(header)
    for case, result in results.items():
        row = format_row(
            case.label,
            result.precision,
            f"{result.frames_per_second:,.0f}",
            f"{result.frames_per_second / fastest_stock.frames_per_second:.2f}",
            f"{result.diagnostics_fraction:.1%}" if result.diagnostics_fraction else "",
            f"{result.peak_bytes / 1e9:.2f}",
            f"{result.peak_bytes / min_stock_bytes:.2f}",
            f"{result.start_up_seconds:.0f}",
        )
        print(row, flush=True)


if __name__ == "__main__":
    main()
