import pytest

from ensemble_rl.envs import factory


@pytest.mark.parametrize(
    ("gpu_count", "has_warp", "requested", "expected"),
    [
        (0, True, ("auto", "auto", "auto"), ("mujoco", "cpu", "cpu")),
        (0, True, ("warp", "auto", "auto"), ("warp", "cpu", "cpu")),
        (2, True, ("auto", "auto", "auto"), ("warp", "cuda:0", "cuda:0")),
        (2, True, ("auto", "cuda:1", "auto"), ("warp", "cuda:1", "cuda:1")),
        (2, True, ("auto", "cpu", "auto"), ("mujoco", "cpu", "cuda:0")),
        (2, False, ("auto", "auto", "auto"), ("mujoco", "cpu", "cuda:0")),
    ],
)
def test_select_hardware_resolves_auto_to_first_usable_simulator(
    monkeypatch, gpu_count, has_warp, requested, expected
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: gpu_count > 0)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    monkeypatch.setattr(factory, "find_spec", lambda name: has_warp or None)
    assert factory.select_hardware(*requested) == expected
