"""Initializes Hydra for a directory of YAML files, and shortens its errors."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

import yaml
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException

from ensemble_rl.errors import UserError


@contextmanager
def use_config_directory(directory: Path, version_base: str | None = None) -> Iterator[None]:
    """Make `hydra.compose` read `directory`, even if the caller is a Hydra application."""
    previous_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with translate_config_errors(), initialize_config_dir(
            str(directory), version_base=version_base
        ):
            yield
    finally:
        GlobalHydra.instance().clear()
        if previous_hydra is not None:
            GlobalHydra.instance().initialize(previous_hydra)


@contextmanager
def translate_config_errors() -> Iterator[None]:
    """Convert the errors of Hydra and of the YAML parser to `UserError`."""
    try:
        yield
    except HydraException as error:
        raise UserError(str(error).splitlines()[0]) from None
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"A configuration file is not valid UTF-8 YAML: {error}") from None
