from pathlib import Path

import pytest

from ensemble_rl.errors import RunError
from ensemble_rl.runner.memory_check import translate_out_of_memory
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import config_overrides, run_train_command
from tests.support.jobs import KUKA_RUN


@pytest.mark.parametrize(
    "size",
    ["train.params.network.mlp.units=[1000000,1000000]", *config_overrides(horizon_length=10**9)],
)
@pytest.mark.parametrize("num_envs", [12, 2**20])
def test_oversized_run_is_rejected_with_keys_to_lower(size, num_envs, capsys):
    assert run_train_command(*KUKA_RUN, size, f"num_envs={num_envs}") == 2
    assert "Lower num_envs" in capsys.readouterr().err
    assert not Path("runs").exists()


def test_translate_out_of_memory_converts_only_allocation_errors():
    spec = resolve_run_spec(KUKA_RUN)
    with pytest.raises(RunError, match="num_envs=12 and horizon_length=8"), translate_out_of_memory(
        spec
    ):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    with pytest.raises(RuntimeError, match="size mismatch"), translate_out_of_memory(spec):
        raise RuntimeError("size mismatch")
