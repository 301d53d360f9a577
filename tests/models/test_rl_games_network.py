import torch
from torch.testing import assert_close

from ensemble_rl.models.rl_games_network import RlGamesLayers

SECTION = {
    "name": "actor_critic",
    "central_value": True,
    "mlp": {"units": [4, 4], "activation": "elu", "initializer": {"name": "default"}},
    "rnn": {"name": "gru", "units": 3, "layers": 1},
}


def test_recurrent_layers_with_batch_norm_compute_the_same_values_with_and_without_gradients():
    layers = RlGamesLayers(SECTION, 2, 0)
    layers.network.actor_mlp.append(torch.nn.BatchNorm1d(4).eval())
    inputs = (torch.randn(5, 6, 2), torch.zeros(6, 0), torch.zeros(6, 3), torch.rand(5, 6) < 0.2)
    with torch.no_grad():
        expected = layers(*inputs)
    assert_close(layers(*inputs), expected)
