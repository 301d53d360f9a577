"""The `ensemble-rl` command."""

from ensemble_rl.cli.parser import main

__all__ = ["main"]
