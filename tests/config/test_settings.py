"""Invalid arguments fail with a short message that names the setting."""

import pytest

from ensemble_rl.cli import main
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.runner import launch

CONFIG = "train.params.config."


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("task=AllegroKukaReorient", "Did you mean AllegroKukaReorientation?"),
        ("task=Cartpole", "AllegroKukaThrow"),
        ("train=cpo", "Valid: BestOfK, CAPO, CAPOAvg, CPO, EPO"),
        ("num_env=8", "Did you mean num_envs?"),
        ("+num_env=8", "Did you mean num_envs?"),
        (f"{CONFIG}gama=0.9", "Did you mean gamma?"),
        (f"+{CONFIG}mixed_precision=True", f"Unknown key '{CONFIG}mixed_precision'"),
        (f"train=PPO {CONFIG}coupling_coef=1", "Unknown key"),
        ("+train.params.network.mlp.normalization=x", "Valid: activation, units"),
        ("task.env.episodelength=5", "Did you mean episodeLength?"),
        ("task.env.episodeLength=0", "task.env.episodeLength is 0; it must be at least 2"),
        ("task.env.forceProbRange=[0,1]", "0 < low <= high <= 1"),
        ("num_envs=0", "num_envs is 0; it must be from 1 to"),
        ("num_envs=1e9", "num_envs is 1000000000; it must be from 1 to 1048576"),
        ("num_envs=many", "num_envs: Value 'many'"),
        ("num_envs=4 num_policies=6", "at least num_policies (6)"),
        ("num_policies=0", "num_policies is 0"),
        ("train=PPO num_policies=6", "must be 1 for PPO"),
        (f"{CONFIG}seq_length=5", "a divisor of horizon_length (16)"),
        (f"{CONFIG}minibatch_size=98304", "num_envs x horizon_length (12288)"),
        (f"{CONFIG}off_policy_blocks=6", "at most the number of followers (5)"),
        (f"{CONFIG}learning_rate=nan", "learning_rate is nan"),
        (f"{CONFIG}gamma=${{nowhere}}", "nowhere"),
        (f"~{CONFIG}gamma", "gamma"),
        ("train=EPO num_policies=3", "at least 4 for evolution"),
        (f"train=EPO {CONFIG}evolution.elites=63", "from 2 to num_policies - 2 (62)"),
        (f"train=EPO {CONFIG}evolution.crossover=mean", "one of average, uniform, weighted"),
        (f"train=PBT {CONFIG}population.mutated=[tau]", "a subset of reward_scale"),
        (f"train=PBT {CONFIG}population.mutation_factor=[0.5]", "[low,high]"),
        (f"{CONFIG}target_ess_rate=1", "between 0 and 1"),
        (
            f"{CONFIG}target_ess_rate=0.8 {CONFIG}diagnostics_interval=0",
            "if target_ess_rate is set",
        ),
        ("train.params.network.mlp.units=[]", "a list of sizes"),
        ("train.params.network.mlp.units=256", "mlp.units"),
        ("train.params.network.mlp.activation=swish", "one of elu, relu"),
        ("precision=fp16", "one of auto, fp32, bf16"),
        ("sim=bullet", "Valid: auto, isaacgym, mujoco, warp"),
        ("sim=isaacgym", "Unpack NVIDIA's Isaac Gym"),
        ("task/env=throw", "belongs to sim=isaacgym"),
        ("pipeline=cpu", "Unknown key 'pipeline'"),
        ("headless=False", "True in training"),
        ("task=ShadowHand task.entry=null", "no ShadowHand on MuJoCo"),
        ("rl_device=cuda:99", "rl_device=cuda:99 is not on this machine"),
        ("max_iterations=0", "max_iterations is 0"),
        ("seed=1,2", "Add -m"),
        ("-m num_envs=12,0", "num_envs is 0"),
        ("-m seed=interval(0,1)", "Cannot sweep 'seed=interval(0,1)'"),
        ("test=True", "checkpoint=RUN"),
        ("checkpoint=nowhere", "No checkpoint at nowhere"),
        ("multi_gpu=True", "Start them with torchrun"),
        ("-m multi_gpu=True seed=1,2", "cannot sweep"),
        ("resume=True", "needs experiment=NAME"),
        ("experiment=../elsewhere", "a name inside train_dir"),
        ("experiment=a/../..", "a name inside train_dir"),
        ("experiment=/elsewhere", "a name inside train_dir"),
        ("experiment=.", "a name inside train_dir"),
        ("num_envs=-8", "num_envs is -8"),
        (f"{CONFIG}horizon_length=0", "horizon_length is 0"),
        (f"{CONFIG}central_value_config.mini_epochs=0", "central_value_config.mini_epochs is 0"),
        ("task", "key=value"),
    ],
)
def test_invalid_argument_fails_briefly_before_anything_is_built(
    arguments, expected, capsys, tmp_path, monkeypatch
):
    def validate_task(*args):
        create_env_factory(*args)
        return lambda num_envs, seed: pytest.fail("A simulator was built.")

    monkeypatch.setattr(launch, "create_env_factory", validate_task)
    assert main(["train", "sim_device=cpu", *arguments.split()]) == 2
    errors = capsys.readouterr().err
    assert expected in errors
    assert len(errors.splitlines()) <= 3
    assert not list(tmp_path.iterdir())
