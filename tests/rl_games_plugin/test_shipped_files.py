"""The YAML files in the rl-games wheel, with their own networks and hyperparameters."""

from pathlib import Path

import pytest
import rl_games
from rl_games.common.algo_observer import AlgoObserver

from tests.support.commands import load_run_checkpoint, read_logged_scalars
from tests.support.rl_games_project import create_runner
from tests.support.training_checks import assert_trained, count_skipped_updates

pytest.importorskip("envpool")

ANT = "mujoco/ant_envpool"
# These two differ only in their task, their layer sizes and two coefficients.
CARTPOLE = "dm_control/cartpole"
PENDULUM = "dm_control/pendulum_swingup"


class SingleIterationObserver(AlgoObserver):
    """Ends the run after one of the thousands of iterations that the files request."""

    def after_init(self, algo):
        self.algo = algo

    def after_print_stats(self, frame, epoch_num, total_time):
        self.algo.settings.max_epochs = epoch_num


def train_and_evaluate(name, agent, capsys):
    """Return the name of a run of one iteration, after checking that rl-games' player runs it."""
    text = (Path(rl_games.__file__).parent / f"configs/{name}.yaml").read_text()
    overrides = {"config.device": "cpu"}
    if name != ANT:  # Building one dm_control environment takes 0.1 s, so use a quarter of the 64.
        overrides.update({"config.num_actors": 16, "config.minibatch_size": 512})
    create_runner(agent, overrides, SingleIterationObserver(), text).run({"train": True})
    (run_directory,) = Path("runs").iterdir()

    overrides["config.env_config.num_actors"] = 2
    overrides["config.env_config.max_episode_steps"] = 20
    player = create_runner(agent, overrides, None, text).create_player()
    player.restore(run_directory / "nn/last.pth")
    player.games_num = 2
    player.run()
    assert "av reward" in capsys.readouterr().out
    return run_directory.name


@pytest.mark.parametrize(
    ("name", "agent", "step_count"),
    # A rollout fills 2 minibatches for Ant, and otherwise 4. The block that SAPG and EPO add is
    # less than a minibatch, and CPO's relabeling doubles the batch.
    [
        (ANT, "sapg", 4 * 2),  # mini_epochs x minibatches
        (ANT, "cpo", 4 * 4),
        (ANT, "epo", 4 * 2),
        (CARTPOLE, "sapg", 5 * 4),
        (PENDULUM, "cpo", 5 * 8),
        (PENDULUM, "epo", 5 * 4),
    ],
)
def test_rl_games_configs_train_and_evaluate(name, agent, step_count, capsys):
    assert_trained(train_and_evaluate(name, agent, capsys), step_count)


@pytest.mark.parametrize(("name", "minibatch_count"), [(ANT, 2), (CARTPOLE, 4)])
def test_rl_games_configs_train_and_evaluate_with_capo(name, minibatch_count, monkeypatch, capsys):
    # The step is traced, but not translated to C++, which takes half a minute. The tests of the
    # experts compare the compiled step with the eager one.
    monkeypatch.setattr("torch._inductor.compile", lambda graph, inputs, options: graph)
    run = train_and_evaluate(name, "capo", capsys)
    curves = read_logged_scalars(run)
    # The files share the actor's layers with the critic, and each expert may stop early.
    ((_, mean_epoch_count),) = curves["consensus/expert_epochs"]
    _, _, mean_step_count = load_run_checkpoint(run)["moments"]["actor"]
    assert mean_step_count == mean_epoch_count * minibatch_count >= minibatch_count
    assert count_skipped_updates(curves) == 0
    assert curves["consensus/kl"][0][1] > 1e-7
