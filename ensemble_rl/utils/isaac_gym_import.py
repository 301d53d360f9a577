"""Imports Isaac Gym and isaacgymenvs, and translates common installation errors."""

from __future__ import annotations

import re
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable, Iterator

from ensemble_rl.errors import UserError

# Maps a regular expression that matches an error message to instructions for the user.
_ERROR_HINTS = {
    r"No module named 'isaacgym'": (
        "Unpack NVIDIA's Isaac Gym Preview 4 and run `pip install -e isaacgym/python`."
    ),
    r"No module named 'isaacgymenvs'": "Clone IsaacGymEnvs and run `pip install -e .` in it.",
    r"imported before isaacgym": "Put `import isaacgym` above every import that loads torch.",
    r"No gym module found|gym_3\d+": "Isaac Gym Preview 4 needs Python 3.8.",
    r"libpython": (
        "Install libpython3.8, or under conda `export LD_LIBRARY_PATH=$CONDA_PREFIX/lib`."
    ),
    r"numpy' has no attribute": "Run `pip install numpy==1.23.5`.",
    r"[Nn]inja|building extension|Python\.h": (
        "gymtorch compiles on first use, and needs g++, ninja and Python 3.8's headers."
    ),
    r"torch_extensions": "Set TORCH_EXTENSIONS_DIR to a writable directory.",
    r"tkinter": "Install Tk for this Python, such as the package python3-tk.",
    r"lib(GL|GLU|EGL)\b": "Install the GL, GLU and EGL libraries: libgl1 libglu1-mesa libegl1.",
    r"No module named '(warp|pysdf|urdfpy|trimesh|scipy)": (
        "Every task imports it. Run `pip install -e .` in your clone of IsaacGymEnvs."
    ),
    r"resolver '\w+' is already registered": (
        "isaacgymenvs registers eq, contains, if and resolve_default. Rename your own resolver."
    ),
    r"out of memory": "Lower num_envs, or choose a free GPU with sim_device= and rl_device=.",
}


def is_selected(sim: str) -> bool:
    """Return whether `sim` selects Isaac Gym. `auto` does if the package is installed."""
    if sim != "auto":
        return sim == "isaacgym"
    # NVIDIA's archive unpacks into a directory of this name: a namespace package with no origin.
    return getattr(find_spec("isaacgym"), "origin", None) is not None


def import_simulator() -> None:
    """Import isaacgym, which fails if torch has already been imported."""
    with translate_errors("import isaacgym"):
        import_module("isaacgym")


def get_config_directory() -> Path:
    """Return isaacgymenvs/cfg. The import also registers the resolvers that its files use."""
    with translate_errors("import isaacgymenvs"):
        return Path(str(import_module("isaacgymenvs").__file__)).resolve().with_name("cfg")


def get_task_classes() -> dict[str, Callable[..., Any]]:
    """Return `isaacgym_task_map` itself, so that an entry added to it registers a task."""
    import_simulator()
    assets = get_config_directory().parents[1] / "assets"
    if not assets.is_dir():
        raise UserError(
            f"isaacgymenvs has no assets at {assets}.\n"
            "They are outside the package: clone IsaacGymEnvs and run `pip install -e .` in it."
        )
    with translate_errors("import the tasks of isaacgymenvs"):
        return import_module("isaacgymenvs.tasks").isaacgym_task_map


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Convert a known failure of `action` to UserError. Other exceptions propagate unchanged."""
    try:
        yield
    except Exception as error:
        for pattern, hint in _ERROR_HINTS.items():
            if re.search(pattern, str(error)):
                cause = str(error).strip().splitlines()[0]
                raise UserError(f"Cannot {action}: {cause}\n{hint}") from None
        raise
