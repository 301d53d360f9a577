import shutil
from pathlib import Path

import hydra
import pytest
import yaml

from ensemble_rl.cli import main
from ensemble_rl.config import files
from ensemble_rl.config.compose import compose_config, expand_sweep, to_dict
from ensemble_rl.errors import UserError


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("option", [["--cfg"], ["--cfg", "job"]])
def test_cfg_option_prints_resolved_settings(option, capsys):
    assert main(["train", *option, "task=AllegroKukaThrow"]) == 0
    printed = yaml.safe_load(capsys.readouterr().out)
    assert printed["train"]["params"]["config"]["forward_kl_temperature"] == 0.1


def test_expand_sweep_varies_last_key_fastest():
    arguments = ["seed=9", "experiment=a,b", "+a=[1,2],'x y'", "b=0", "seed=range(1,3)"]
    assert list(expand_sweep(arguments)) == [
        ["seed=1", "+a=[1,2]", "b=0", "experiment=a,b"],
        ["seed=1", "+a='x y'", "b=0", "experiment=a,b"],
        ["seed=2", "+a=[1,2]", "b=0", "experiment=a,b"],
        ["seed=2", "+a='x y'", "b=0", "experiment=a,b"],
    ]


def test_plain_overrides_give_same_config_as_hydra():
    arguments = [
        "seed=1",
        "seed=2",
        "wandb_tags=[a,'b c']",
        "num_envs=${default_num_envs.cpu}",
        "train.params.network.rnn=null",
        "train.params.config.player={games_num:3}",
        "task.env.forceProbRange.0=0.5",
        "++task.published.CPO.gamma=0.9",
    ]
    # The prefixes + and ~ make Hydra apply all overrides.
    expected = to_dict(compose_config([*arguments, "~test", "+test=False"]), resolve=False)
    assert to_dict(compose_config(arguments), resolve=False) == expected


def test_cached_composition_follows_files_and_ignores_earlier_results(tmp_path, monkeypatch):
    directory = shutil.copytree(files.CONFIG_DIR, tmp_path / "cfg")
    monkeypatch.setattr(files, "CONFIG_DIR", directory)
    compose_config(["max_iterations=5"]).seed = 1
    config = compose_config([])
    assert (config.seed, config.max_iterations) == (42, -1)
    path = directory / "config.yaml"
    path.write_text(path.read_text().replace("seed: 42", "seed: 43"))
    assert compose_config([]).seed == 43


def test_compose_config_restores_hydra_state_of_caller(tmp_path):
    write_file("app/app.yaml", "answer: 1")
    with hydra.initialize_config_dir(str(tmp_path / "app"), version_base=None):
        assert compose_config(["++seed=7"]).seed == 7
        assert hydra.compose("app").answer == 1


def test_empty_train_file_is_rejected():
    write_file("cfg/train/Mine.yaml", "")
    with pytest.raises(UserError, match="train=Mine is incomplete"):
        compose_config(["config_dir=cfg", "train=Mine"])


@pytest.mark.parametrize(
    ("task", "train", "expected_algorithm"),
    [("Ant-v4", "PPO", "capo"), ("Ant-v4", "PBT", "pbt"), ("Anymal", "PPO", "ppo")],
)
def test_only_gymnasium_tasks_replace_ppo_and_rule_is_not_stored(task, train, expected_algorithm):
    config = compose_config([f"task={task}", f"train={train}"])
    assert (config.train.name, config.train.params.algo.name) == (train, expected_algorithm)
    assert "composition" not in {**to_dict(config.task), **to_dict(config.train)}


def test_saved_gymnasium_task_keeps_stacked_ppo_without_its_file():
    write_file("cfg/task/Mine.yaml", "defaults: [Gymnasium, _self_]\nname: Mine\nid: Pendulum-v1")
    config = compose_config(["config_dir=cfg", "task=Mine", "train=PPO"])
    restored = compose_config([], to_dict(config, resolve=False))
    assert to_dict(restored.task) == to_dict(config.task)
    assert to_dict(restored.train) == to_dict(config.train)
