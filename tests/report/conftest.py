import pytest

from ensemble_rl.report import page, tensorboard_log


@pytest.fixture(autouse=True)
def omit_plotly_js(monkeypatch):
    """Keep the 5 MB library out of the pages, so that searches see only the report's own text."""
    monkeypatch.setattr(page, "get_plotlyjs", lambda: "")


@pytest.fixture(params=["unsampled", "sampled"])
def each_read_mode(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr(tensorboard_log, "MAX_UNSAMPLED_BYTES", 0)
        monkeypatch.setattr(tensorboard_log, "BLOCK_BYTES", 40)  # less than one record
