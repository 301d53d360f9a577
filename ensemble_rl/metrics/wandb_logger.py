"""Mirrors a run's TensorBoard log to Weights & Biases."""

from __future__ import annotations

import hashlib
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ContextManager, Mapping

from ensemble_rl.errors import UserError


def import_wandb() -> Any:
    """Import wandb, which captures the current stdout and stderr, or raise if it is missing."""
    if find_spec("wandb") is None:
        raise UserError(
            'wandb_activate needs wandb: pip install ".[wandb]" in the ensemble-rl directory.'
        )
    return import_module("wandb")


def start_run(
    run_directory: Path, config: Mapping[str, Any], first_history_line: str
) -> ContextManager[Any]:
    """Start a W&B run, if enabled.

    Call it after creating the TensorBoard writer, or W&B would read each entry twice, and before
    the writer's first flush.
    """
    if not config["wandb_activate"]:
        return nullcontext()
    wandb = import_wandb()
    try:
        return wandb.init(
            project=config["wandb_project"],
            entity=config["wandb_entity"] or None,
            group=config["wandb_group"] or None,
            name=config["wandb_name"] or config["experiment"],
            tags=config["wandb_tags"],
            # A resumed run keeps this ID, even if its directory has moved.
            id=hashlib.sha256((first_history_line + config["experiment"]).encode()).hexdigest()[
                :16
            ],
            resume="allow",
            config=config,
            dir=run_directory,
            sync_tensorboard=True,
        )
    except wandb.Error as error:
        raise UserError(
            f"wandb could not start: {error}\nRun `wandb login`, or set WANDB_MODE=offline."
        ) from None
