"""These tests also run on Gymnasium 0.29, the latest release for Python 3.8."""

import sys
from pathlib import Path
from unittest import mock

import gymnasium
import pytest

from ensemble_rl.envs.gym.factory import find_env_spec

MODULE_SOURCE = """
import gymnasium

for env_id in ("Versioned-v2", "Versioned-v10", "suite/Versioned-v1", "Unversioned"):
    gymnasium.register(env_id, "gymnasium.envs.classic_control:PendulumEnv")
"""


@pytest.fixture(autouse=True)
def registration_module(monkeypatch):
    Path("custom_registration.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    with mock.patch.dict(gymnasium.registry):
        yield
    sys.modules.pop("custom_registration", None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", ["Versioned-v2", "suite/Versioned-v1", "Unversioned"])
def test_find_env_spec_imports_module_and_keeps_exact_id(env_id):
    assert find_env_spec(f"custom_registration:{env_id}").id == env_id


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Versioned", "Versioned-v10"), ("suite/Versioned", "suite/Versioned-v1")],
)
def test_find_env_spec_selects_latest_version_with_warning(name, expected):
    with pytest.warns(UserWarning, match=f"using {expected}"):
        assert find_env_spec(f"custom_registration:{name}").id == expected


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [("Versioned-v11", "version `v11`"), ("Versiond", "Did you mean"), ("", "Malformed")],
)
def test_find_env_spec_rejects_unregistered_id(env_id, expected):
    with pytest.raises(gymnasium.error.Error, match=expected):
        find_env_spec(f"custom_registration:{env_id}")
