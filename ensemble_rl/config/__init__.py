"""Composes the configuration with Hydra, and validates it into dataclasses. Imports no torch."""

from __future__ import annotations

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has cfg/ inside the package, and a clone has it next to the package.
CONFIG_DIR = _PACKAGE / "cfg" if (_PACKAGE / "cfg").is_dir() else _PACKAGE.parent / "cfg"


def list_config_names(group_directory: Path) -> list[str]:
    return sorted(path.stem for path in group_directory.glob("*.yaml"))
