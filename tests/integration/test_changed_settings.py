"""A resumed run takes changed settings over the state that it adapted, and keeps the rest."""

import pytest
import torch

import ensemble_rl
from ensemble_rl.errors import UserError
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import ROOT, config_overrides, load_run_checkpoint, read_logged_scalars
from tests.support.setting_rows import COMMON_ARGUMENTS, FAMILY_ARGUMENTS

EXAMPLE_TASK = [f"config_dir={ROOT / 'examples/reacher/cfg'}", *COMMON_ARGUMENTS]


@pytest.fixture(autouse=True)
def import_example_task(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def train_until(iteration, family, *arguments, **config):
    """Start or resume one run, and return its last checkpoint."""
    ensemble_rl.train(
        *EXAMPLE_TASK,
        *FAMILY_ARGUMENTS[family],
        *arguments,
        *config_overrides(**config),
        train=family,
        resume=True,
        max_iterations=iteration,
    )
    return load_run_checkpoint("run")


def read_last_scalar(tag):
    return read_logged_scalars("run")[tag][-1][1]


def test_pbt_resume_sets_changed_hyperparameters_and_keeps_other_mutations():
    def list_member_settings(iteration, **config):
        checkpoint = train_until(iteration, "PBT", population__initial_delay_frames=10**6, **config)
        return [member["settings"] for member in checkpoint["population"]]

    mutated = list_member_settings(1)
    for name in ("gamma", "reward_scale", "e_clip", "critic_coef"):
        assert len({settings[name] for settings in mutated}) > 1
    assert list_member_settings(2) == mutated

    changes = {"gamma": 0.5, "reward_shaper__scale_value": 3}
    expected = [{**settings, "gamma": 0.5, "reward_scale": 3} for settings in mutated]
    assert list_member_settings(3, **changes) == expected
    unmutated = list_member_settings(4, population__mutated="[e_clip]", **changes)
    assert [(each["e_clip"], each["critic_coef"]) for each in unmutated] == [
        (settings["e_clip"], 4.0) for settings in mutated
    ]


@pytest.mark.parametrize("family", ["PPO", "PBT"])
def test_constant_schedule_resumes_at_configured_learning_rate(family):
    unmutated = config_overrides(population__mutation_rate=0) if family == "PBT" else []
    train_until(2, family, *unmutated, kl_threshold=1000)
    assert read_last_scalar("info/last_lr") == pytest.approx(0.01)
    train_until(3, family, *unmutated, lr_schedule="constant")
    assert read_last_scalar("info/last_lr") == pytest.approx(0.005)


def test_cpo_resume_applies_new_rates_to_critic_and_discriminator_and_new_coupling_coef():
    arguments = [
        "task.entry=tests.support.probe_tasks.PrivilegedReacher",
        *config_overrides(adversarial_reward_coef=0.1, discriminator_units=[4]),
        *config_overrides(target_ess_rate=0.5, evolution__enabled=False),
    ]
    before = train_until(1, "CPO", *arguments)
    assert before["coupling_coef"] != 0.001
    assert (
        train_until(2, "CPO", *arguments, diagnostics_interval=9)["coupling_coef"]
        == (before["coupling_coef"])
    )
    before = load_run_checkpoint("run")
    after = train_until(
        3, "CPO", *arguments, diagnostics_interval=9, learning_rate=0, coupling_coef=0.25
    )
    assert after["coupling_coef"] == 0.25
    torch.testing.assert_close(after["discriminator"], before["discriminator"], atol=0, rtol=0)
    assert read_last_scalar("info/cval_lr") == 0


@pytest.mark.parametrize(
    ("family", "key", "steps_per_iteration"),
    [("EPO", "evolution__interval", 1), ("PBT", "population__interval_frames", 32 / 3)],
)
def test_resume_counts_new_selection_interval_from_last_selection(family, key, steps_per_iteration):
    def get_next_selection(checkpoint):
        state = checkpoint["progress"]["evolution"]
        return state["next_iteration" if family == "EPO" else "next_selection_frame"]

    first_selection = get_next_selection(train_until(3, family, **{key: 20})) - 20
    assert 0 < first_selection <= 3 * steps_per_iteration
    assert get_next_selection(train_until(4, family, **{key: 500})) == first_selection + 500


def test_resume_keeps_initial_checkpoint_and_refuses_another():
    ensemble_rl.train(*EXAMPLE_TASK, train="PPO", experiment="source")
    train_until(1, "PPO", "checkpoint=runs/source")
    resume = ["experiment=run", "resume=True"]
    for arguments in ([], ["checkpoint=./runs/source"], ["checkpoint=runs/run/nn/last.pth"]):
        spec = resolve_run_spec([*resume, *arguments])
        assert (spec.is_resumed, spec.run_settings.checkpoint) == (True, "runs/source")
    with pytest.raises(UserError, match="checkpoint=runs/other has no effect"):
        resolve_run_spec([*resume, "checkpoint=runs/other"])


def test_resume_reads_every_spelling_of_its_arguments():
    alias_arguments = config_overrides(max_epochs=1, full_experiment_name="run")
    original = [*EXAMPLE_TASK, "train=PPO", "+task.published.e_clip=0.1", *alias_arguments]
    ensemble_rl.train(*original, seed=-1)
    seed = load_run_checkpoint("run")["config"]["seed"]
    for spelling in ("resume=1", "resume=yes", "++resume='true'", "resume=${headless}"):
        spec = resolve_run_spec([*original, "++seed=-1", spelling])
        assert (spec.is_resumed, spec.seed, spec.agent_settings.e_clip) == (True, seed, 0.1)
    for spelling in ("resume=0", "resume=no"):
        assert not resolve_run_spec([*original, spelling]).is_resumed
    spec = resolve_run_spec(["++experiment=run", "resume=True", "max_iterations=7"])
    assert (spec.is_resumed, spec.agent_settings.max_epochs) == (True, 7)
    spec = resolve_run_spec(["++checkpoint=runs/run", "experiment=other"])
    assert spec.checkpoint and spec.run_directory.name == "other"
    assert spec.agent_settings.max_epochs == -1


@pytest.mark.parametrize(
    "change",
    [
        "train.params.network.mlp.activation=tanh",
        "train.params.config.normalize_input=False",
        "++task.published.activation=tanh",
    ],
)
def test_evaluation_refuses_setting_that_changes_meaning_of_weights(change):
    train_until(1, "PPO")
    with pytest.raises(UserError, match=change.partition("=")[0].rpartition(".")[2]):
        ensemble_rl.evaluate("runs/run", change)
