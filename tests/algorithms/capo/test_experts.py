import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.algorithms.capo import stacked_adam
from ensemble_rl.algorithms.capo.stacked_adam import AdamState
from ensemble_rl.models import chunking
from ensemble_rl.utils.compilation import enable_compiler, is_compiler_enabled
from tests.support import capo_reference


@pytest.mark.parametrize(
    ("torch_compile", "rows_per_chunk"), [(False, 4096), (False, 40), (True, 4096)]
)
def test_stacked_experts_equal_separately_trained_networks(
    make_capo, record_calls, monkeypatch, torch_compile, rows_per_chunk
):
    monkeypatch.setitem(chunking._ROWS_PER_CHUNK, "cpu", rows_per_chunk)
    enable_compiler()
    agent = make_capo(
        torch_compile=torch_compile,
        mini_epochs=8,
        minibatch_size=20,  # 104 rows give 5 minibatches of unequal sizes.
        learning_rate=0.002,
        target_kl=0.012,
        grad_norm=0.6,
        entropy_coef=0.02,
        bounds_loss_coef=0.3,
    )
    algorithm = agent.algorithm
    batch = capo_reference.collect_batch(agent)
    shuffle_calls = record_calls(stacked_adam, "shuffle_rows")
    experts = AdamState.create(agent.model.actor.get_flat_parameters().repeat(6, 1))
    metrics, _ = algorithm.trainer.train_experts(experts, batch, algorithm.learning_rate)
    assert is_compiler_enabled(), "The step fell back to eager execution."

    expected_experts = [
        capo_reference.train_expert(
            agent.model, [call.result[:, index] for call in shuffle_calls], batch, agent.settings
        )
        for index in range(6)
    ]
    models, epoch_counts, clipped_step_counts = zip(*expected_experts)
    assert len(set(epoch_counts)) > 1
    assert 0 < sum(clipped_step_counts) < 5 * sum(epoch_counts)
    assert experts.steps.flatten().tolist() == [5 * count for count in epoch_counts]
    assert metrics["consensus/expert_epochs"].item() == pytest.approx(sum(epoch_counts) / 6)
    expected = torch.cat([model.actor.get_flat_parameters() for model in models])
    assert_close(experts.parameters, expected, atol=2e-5, rtol=0)
