from pathlib import Path

import pytest

from ensemble_rl.runner.run_spec import resolve_run_spec


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "6 x 128 = 768 environments (the CPU default)"),
        (["num_envs=1000"], "6 x 166-167 = 1,000 environments"),
        (["num_envs=4"], "4 x 1 = 4 environments"),
        (["num_policies=1000"], "1000 x 1 = 1,000 environments"),
        (["train.params.network.rnn=null"], "Network     MLP 768-512-256"),
    ],
)
def test_summary_shows_resolved_sizes(arguments, expected):
    assert expected in resolve_run_spec(["sim_device=cpu", *arguments]).format_summary()


@pytest.mark.parametrize(
    ("task", "entropy_coef", "temperature"),
    [("Regrasping", 0, 0.2), ("Reorientation", 0.005, 0.2), ("Throw", 0, 0.1)],
)
def test_cpo_defaults_match_table_4_of_its_paper(task, entropy_coef, temperature):
    spec = resolve_run_spec([f"task=AllegroKuka{task}", "train=CPO", "num_envs=24576"])
    assert spec.network.lstm_units == 768
    assert spec.network.mlp.units == [768, 512, 256]
    expected = {
        "num_policies": 6,
        "effective_minibatch_size": 98304,
        "mini_epochs": 2,
        "horizon_length": 16,
        "seq_length": 16,
        "learning_rate": 1e-4,
        "e_clip": 0.1,
        "kl_threshold": 0.016,
        "critic_coef": 4,
        "follower_entropy_coef": entropy_coef,
        "forward_kl_temperature": temperature,
        "coupling_coef": 0.001,
        "adversarial_reward_coef": 0,
    }
    assert {key: getattr(spec.agent_settings, key) for key in expected} == expected


def test_epo_and_pbt_defaults_come_from_their_own_papers():
    epo = resolve_run_spec(["task=AllegroKukaThrow", "train=EPO"]).agent_settings
    assert (epo.num_policies, epo.evolution.spread, epo.bounds_loss_coef) == (64, 0.3, 1e-5)
    spec = resolve_run_spec(["task=Anymal", "train=EPO"])
    assert (spec.network.mlp.units, spec.agent_settings.evolution.spread) == ([512, 256, 128], 0.5)
    pbt = resolve_run_spec(["task=AllegroKukaThrow", "train=PBT"]).agent_settings
    assert (pbt.num_policies, pbt.population.worst_fraction, pbt.bounds_loss_coef) == (8, 0.3, 1e-4)


def test_derived_train_file_keeps_published_settings_of_its_parent():
    Path("cfg/train").mkdir(parents=True)
    Path("cfg/train/Mine.yaml").write_text("defaults: [EPO, _self_]\nname: Mine")
    assert (
        resolve_run_spec(["config_dir=cfg", "train=Mine"]).agent_settings.bounds_loss_coef == 1e-5
    )
