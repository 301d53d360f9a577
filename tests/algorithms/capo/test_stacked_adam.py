import torch

from ensemble_rl.algorithms.capo.stacked_adam import shuffle_rows
from tests.support.capo_reference import collect_batch
from tests.support.host_reads import NoHostReads


def test_shuffle_rows_gives_each_network_its_own_permutation():
    order = shuffle_rows(3, row_count=104, minibatch_size=20, device=torch.device("cpu"))
    for rows in order.unbind(1):
        assert rows[rows >= 0].sort().values.tolist() == list(range(104))
        assert sorted((rows >= 0).sum(1).tolist()) == [20, 21, 21, 21, 21]
    assert (order[:, 0] == order[:, 1]).float().mean() < 0.1


def test_epoch_does_not_synchronize_with_host(make_capo):
    agent = make_capo()
    algorithm = agent.algorithm
    batch = collect_batch(agent)
    with NoHostReads() as monitor:
        algorithm.trainer.train_critic(algorithm.critic_state, batch, algorithm.learning_rate)
    assert monitor.operations > 100
