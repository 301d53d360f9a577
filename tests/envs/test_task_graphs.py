"""Task steps under emulated CUDA graphs, which also fail on any host synchronization."""

import torch
from torch.testing import assert_close

from tests.support.graph_replay import emulate_graphs
from tests.support.tasks import EACH_TASK, ON_WARP, make_task, step_randomly

pytestmark = ON_WARP


@EACH_TASK
def test_replayed_steps_equal_eager_steps(name, monkeypatch):
    def collect_transitions():
        task = make_task(name, 4, "warp", episodeLength=4, **{"randomization.actionNoise": 0.1})
        task.reset()
        return [tuple(step) for step in step_randomly(task, 8)]

    expected = collect_transitions()
    recordings = emulate_graphs(monkeypatch)
    assert_close(collect_transitions(), expected, atol=0, rtol=0)
    assert [recording.replays for recording in recordings] == [5, 5, 5]


def test_rebinding_an_attribute_disables_capture(monkeypatch, capsys):
    recordings = emulate_graphs(monkeypatch)
    task = make_task("Anymal", 2, "warp")
    task.steps = 0

    def after_score(done):
        task.steps += 1
        return torch.zeros_like(done)

    task.after_score = after_score
    task.reset()
    step_randomly(task, 5)
    assert task.steps == 5
    assert not recordings
    assert capsys.readouterr().err.count("rebinds steps") == 1
