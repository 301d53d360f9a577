from torch.testing import assert_close

from ensemble_rl.models import chunking
from tests.support.networks import build_actor_critic, sample_inputs


def test_predict_in_chunks_equals_single_forward_pass(monkeypatch):
    model = build_actor_critic()
    inputs = sample_inputs(model)
    monkeypatch.setitem(chunking._ROWS_PER_CHUNK, "cpu", 15)
    assert_close(chunking.predict_in_chunks(model, *inputs), model(*inputs))
