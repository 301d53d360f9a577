import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.models import lstm


@pytest.mark.parametrize("exporting", [False, True])
def test_unroll_lstm_matches_lstm_cell_with_resets(exporting, monkeypatch):
    monkeypatch.setattr(lstm, "is_exporting", lambda: exporting)
    torch.manual_seed(0)
    reference = torch.nn.LSTMCell(3, 4, bias=False)
    inputs = torch.randn(6, 5, 3)
    initial_state = lstm.LstmState(*torch.randn(2, 5, 4))
    resets = torch.rand(6, 5) < 0.3
    weights = lstm.prepare_lstm_weights(
        reference.weight_ih, reference.weight_hh, torch.float32, compiled=False
    )

    outputs, final_state = lstm.unroll_lstm(weights, inputs, initial_state, resets)

    hidden, cell = initial_state
    for t, keep_mask in enumerate(~resets[..., None]):
        hidden, cell = reference(inputs[t], (hidden * keep_mask, cell * keep_mask))
        assert_close(outputs[t], hidden)
    assert_close(final_state, lstm.LstmState(hidden, cell))
