"""The public Python API. Its functions import torch only when they are called."""

from __future__ import annotations

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence

if TYPE_CHECKING:
    from rl_games.torch_runner import Runner

    from ensemble_rl.inference.policy import Policy


def train(*settings: str, **keys: Any) -> Path:
    """Run `ensemble-rl train` with `key=value` settings, and return the run directory."""
    return _execute_and_collect([*settings, *_format_settings(keys)])


def evaluate(
    run: str | Path,
    *settings: str,
    episodes: int | None = None,
    policy: int | None = None,
    sample: bool = False,
    video: str | Path | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """Run `ensemble-rl eval`, and return the scores that `--json` prints."""
    player = {"games_num": episodes, "policy": policy, "deterministic": not sample}
    arguments = [
        f"train.params.config.player.{key}={value}"
        for key, value in player.items()
        if value is not None
    ]
    arguments += [*settings, *_format_settings(keys), "test=True", f"checkpoint={run}"]
    return _execute_and_collect(arguments, Path(video) if video else None)


def load_policy(run: str | Path, policy: int | None = None, device: str = "cpu") -> Policy:
    """Load a run's leader, or another policy, as a function from observations to actions."""
    from ensemble_rl.inference.policy import Policy

    return Policy(run, policy, device)


def register(runner: Runner) -> None:
    """Make `sapg`, `cpo`, `epo`, `capo`, `pbt` and `ppo` values of `algo.name` in rl-games YAML."""
    from ensemble_rl.rl_games_plugin import registration

    registration.register_agents(runner)


def prepare_runs(
    runs: Sequence[Sequence[str]], video: Path | None = None
) -> list[Callable[[], Any]]:
    """Validate the arguments of every run, and return the functions that execute the runs."""
    import_isaac_gym_if_used(runs)
    from ensemble_rl.runner import launch

    return [launch.prepare_run(arguments, video) for arguments in runs]


def import_isaac_gym_if_used(runs: Sequence[Sequence[str]]) -> None:
    """Call this before importing `ensemble_rl.runner`, which imports torch."""
    from ensemble_rl.config.compose import uses_isaac_gym
    from ensemble_rl.utils.isaac_gym_import import import_simulator

    if any(map(uses_isaac_gym, runs)):
        import_simulator()


def _execute_and_collect(arguments: Sequence[str], video: Path | None = None) -> Any:
    try:
        return prepare_runs([arguments], video)[0]()
    finally:
        # Agents and simulators have reference cycles, which would keep their GPU memory allocated
        # during the caller's next run.
        gc.collect()


def _format_settings(keys: dict[str, Any]) -> list[str]:
    return [f"{key}={'null' if value is None else value}" for key, value in keys.items()]
