import sys
from pathlib import Path

import hydra
import pytest
import torch

from ensemble_rl.cli import main
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import ROOT
from tests.support.isaac_gym import copy_stand_in

pytestmark = pytest.mark.usefixtures("stand_in")


@pytest.mark.parametrize(
    ("task", "class_name", "episode_length", "success_steps"),
    [
        ("AllegroKukaRegrasping", "AllegroKukaRegrasping", 400, 30),
        ("AllegroKukaReorientation", "AllegroKukaReorientation", 600, 1),
        ("AllegroKukaThrow", "AllegroKukaThrow", 300, 5),
        ("AllegroKukaTwoArmsRegrasping", "AllegroKukaTwoArmsRegrasping", 400, 30),
        ("AllegroKukaTwoArmsReorientation", "AllegroKukaTwoArmsReorientation", 600, 1),
        ("ShadowHand", "ShadowHand", 600, None),
        ("AllegroHand", "ShadowHand", 600, None),
        ("FrankaCubeStack", "FrankaCubeStack", 300, None),
        ("Humanoid", "VecTask", 1000, None),
        ("Anymal", "VecTask", 2500, None),
        ("AllegroKukaLSTM", "AllegroKukaReorientation", 600, 1),
        ("AllegroKukaLSTM task/env=regrasping", "AllegroKukaRegrasping", 300, 30),
        ("FactoryTaskGears", "FactoryTaskGears", 1000, None),
    ],
)
def test_task_name_selects_isaacgymenvs_task(
    build_env, task, class_name, episode_length, success_steps
):
    spec, env = build_env(*f"task={task}".split())
    assert spec.hardware.sim == "isaacgym"
    assert spec.agent_settings.torch_compile is False
    assert type(env.task).__name__ == class_name
    assert env.task.num_envs == 24
    assert env.task.max_episode_length == episode_length
    assert env.task.cfg["env"].get("successSteps") == success_steps
    assert env.task.headless is True
    assert env.task.render_options["force_render"] is False
    assert not {"published", "original", "entry"} & set(env.task.cfg)


def test_overrides_reach_isaacgymenvs_config(build_env):
    _, env = build_env(
        "task.env.allegroStiffness=30",
        "+task.env.custom=1",
        "task.sim.physx.max_gpu_contact_pairs=7",
        "num_threads=9",
        "headless=False",
    )
    settings = env.task.cfg
    assert settings["env"]["allegroStiffness"] == 30
    assert settings["env"]["custom"] == 1
    assert settings["sim"]["use_gpu_pipeline"] is False
    physx = settings["sim"]["physx"]
    assert physx["max_gpu_contact_pairs"] == 7
    assert physx["num_threads"] == 9
    assert physx["use_gpu"] is False
    assert env.task.headless is False
    assert env.task.render_options["force_render"] is True


@pytest.mark.parametrize(("task", "num_envs"), [("ShadowHand", 24576), ("Ant", 4096)])
def test_available_gpu_selects_gpu_pipeline(monkeypatch, task, num_envs):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    spec = resolve_run_spec([f"task={task}", "precision=fp32"])
    assert spec.hardware == ("isaacgym", "cuda:0", "cuda:0")
    assert spec.config.task.sim.use_gpu_pipeline is True
    assert spec.config.task.sim.physx.use_gpu is True
    assert spec.config.task.env.numEnvs == num_envs


@pytest.mark.parametrize(
    ("task", "expected"),
    [  # MLP, LSTM, horizon, mini-epochs, learning rate, KL, c, beta, lambda_f, lambda_adv
        ("ShadowHand", ([512, 512, 256, 128], 0, 8, 5, 5e-4, 0.016, 0.005, 1e-3, 0.2, 0)),
        ("AllegroHand", ([512, 256, 128], 0, 8, 5, 5e-4, 0.016, 0, 5e-4, 0.1, 0)),
        ("FrankaCubeStack", ([256, 128, 64], 256, 16, 8, 5e-4, 0.008, 0.005, 5e-4, 0.1, 0)),
        ("Humanoid", ([768, 512, 256], 0, 8, 5, 5e-4, 0.008, 0.002, 1e-3, 0.2, 0)),
        ("Anymal", ([768, 512, 256], 0, 8, 5, 3e-4, 0.008, 0.002, 1e-3, 0.2, 0)),
        ("Ant", ([256, 128, 64], 0, 16, 4, 3e-4, 0.016, 0, 1e-3, 0.2, 0)),
    ],
)
def test_cpo_defaults_match_paper_or_task_ppo_file(task, expected):
    spec = resolve_run_spec([f"task={task}", "train=CPO"])
    learner = spec.agent_settings
    assert expected == (
        spec.network.mlp.units,
        spec.network.lstm_units,
        learner.horizon_length,
        learner.mini_epochs,
        learner.learning_rate,
        learner.kl_threshold,
        learner.follower_entropy_coef,
        learner.coupling_coef,
        learner.forward_kl_temperature,
        learner.adversarial_reward_coef,
    )


def test_dict_observation_uses_inputs_from_ppo_file(build_env):
    _, env = build_env("task=AllegroHandDextremeManualDR")
    assert torch.equal(env.reset(), env.task.obs_buf[:, :3])


def test_task_entry_imports_user_subclass(build_env, monkeypatch):
    Path("my_tasks.py").write_text(
        "from isaacgymenvs.tasks import VecTask\nclass MyAnt(VecTask):\n    num_acts = 3\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    _, env = build_env("task=Ant", "task.entry=my_tasks.MyAnt")
    del sys.modules["my_tasks"]
    assert env.get_env_info()["action_space"].shape == (3,)


def test_task_added_to_isaacgymenvs_is_selected_by_name(build_env, monkeypatch):
    clone = copy_stand_in() / "isaacgymenvs"
    monkeypatch.syspath_prepend(clone.parent)
    # The file has a byte order mark and CRLF line endings, as Notepad writes them.
    text = "\ufeffdefaults: [Ant, _self_]\r\nname: Größe\r\nenv: {episodeLength: 33}\r\n"
    (clone / "cfg/task/Custom.yaml").write_bytes(text.encode())
    with (clone / "tasks/__init__.py").open("a", encoding="utf-8") as file:
        file.write('isaacgym_task_map["Größe"] = type("Custom", (VecTask,), {})\n')
    _, env = build_env("task=Custom")
    assert type(env.task).__name__ == "Custom"
    assert env.task.max_episode_length == 33


def test_seed_determines_random_draws_in_task_constructor(build_env):
    first, repeated, other = (build_env(f"seed={seed}")[1].task.random_draws for seed in (0, 0, 1))
    assert first == repeated
    assert all(draw != other_draw for draw, other_draw in zip(first, other))


def test_task_creation_preserves_caller_hydra_context(build_env, tmp_path):
    (tmp_path / "host.yaml").write_text("custom: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        _, env = build_env("task=FactoryTaskGears")
        assert env.task.ppo_config.train.params.config.mini_epochs == 4
        assert hydra.compose("host").custom == 1


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        *(
            (f"task={task} train=SAPG", f"python train.py task={task} train=SAPG sim=warp")
            for task in (
                "AllegroKukaTwoArmsObstacle",
                "FrankaCubePush",
                "A1Parkour",
                "DMCHumanoidRun",
            )
        ),
        ("task=Antt", "Did you mean Ant?"),
        ("task.env.subtask=throw", "as in task=AllegroKukaThrow"),
        ("task/env=throw", "Built-in names include the subtask"),
        ("task=AllegroKukaLSTM task/env=juggle", "task/env/juggle"),
        ("task.env.numEnvs=5", "set through num_envs"),
        ("task.env.substeps=4", "Unknown key 'task.env.substeps'"),
        ("task.env.allegroStifness=4", "Did you mean allegroStiffness?"),
        ("task.entry=nowhere.Task", "cannot import the class nowhere.Task"),
        ("task=Ant task.original.observations=[pixels]", "Valid: obs"),
        ("pipeline=tpu", "one of gpu, cpu"),
        ("num_envs=200000", "could not create its simulator"),
    ],
)
def test_train_rejects_invalid_overrides_with_short_error(overrides, expected, capsys):
    assert main(["train", "sim_device=cpu", "max_iterations=1", *overrides.split()]) == 2
    errors = capsys.readouterr().err
    assert expected in errors
    assert len(errors.splitlines()) <= 3
    assert not list(Path().iterdir())


def test_mujoco_checkpoint_transfers_task_settings_and_tolerance(build_env):
    checkpoint_path = ROOT / "tests/data/format_1.pth"
    spec, env = build_env(f"checkpoint={checkpoint_path}", "test=True")
    env.set_env_state({**spec.env_state, "success_tolerance": 0.02})
    assert env.task.max_episode_length == 10
    assert env.task.success_tolerance == 0.02
    assert "substeps" not in env.task.cfg["env"]
