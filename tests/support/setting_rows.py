"""For each key of the configuration: another value, and its outcome in each kind of run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ensemble_rl.config.aliases import ALIASES
from tests.support.commands import CONFIG_PREFIX, config_overrides

MODES = ("new", "resume", "warm_start")
FAMILIES = ("PPO", "SAPG", "EPO", "CPO", "PBT", "CAPO")
NETWORK_PREFIX = "train.params.network."
_LOADING_MODES = ("resume", "warm_start")
_ENSEMBLES = ("SAPG", "EPO", "CPO", "PBT")
_UNSTACKED = ("PPO", *_ENSEMBLES)


@dataclass(frozen=True)
class Row:
    value: object
    companions: tuple | list = ()
    """The settings under which the key matters. The baseline has them too."""
    refused: tuple = ()
    """The modes that must refuse the value. In the others, it must change the run."""
    families: tuple = FAMILIES
    """The families that the row applies to, if they have the key and no earlier row applies."""
    error: str | None = None
    """The name of the key in a refusal, if that is not the key."""
    resumed_value: object = None
    """Replaces `value` in a resumed run."""
    resume_arguments: tuple = ()
    """Further arguments of the resumed run and its baseline, such as one that restarts episodes."""
    is_evaluated: bool = False
    """Whether the effect is on the later evaluation of the run."""


_LIMITS = {
    "num_envs": 8,
    "max_iterations": 2,
    "task.env.episodeLength": 4,
    "task.env.goalTolerance": 0.3,
    f"{NETWORK_PREFIX}mlp.units": [4],
}
COMMON_ARGUMENTS = [
    "task=Reacher",
    "sim=mujoco",
    "precision=fp32",
    "experiment=run",
    *(f"{key}={value}" for key, value in _LIMITS.items()),
    *config_overrides(horizon_length=4, minibatch_size_per_env=2, mini_epochs=1),
    *config_overrides(learning_rate=0.005, games_to_track=2, diagnostics_interval=1),
    *config_overrides(torch_compile=False, print_stats=False, player__games_num=4),
]
_FITNESS = config_overrides(fitness__episodes=1)
_GENETIC = config_overrides(evolution__warm_up=0, evolution__interval=1, evolution__spread=0)
FAMILY_ARGUMENTS = {
    "PPO": [],
    "SAPG": ["num_policies=4"],
    "EPO": ["num_policies=5", *_FITNESS, *_GENETIC],
    "CPO": ["num_policies=5", *_FITNESS, *_GENETIC, *config_overrides(evolution__enabled=True)],
    "PBT": [
        "num_policies=3",
        *_FITNESS,
        *config_overrides(population__initial_delay_frames=0, population__interval_frames=1),
        *config_overrides(population__grace_frames=0, population__mutation_rate=0.9),
    ],
    "CAPO": config_overrides(experts=2, distillation_epochs=1),
}
UNUSED_KEYS = {
    "PPO": [f"{CONFIG_PREFIX}diagnostics_interval"],
    "CAPO": [f"{CONFIG_PREFIX}diagnostics_interval", f"{CONFIG_PREFIX}seq_length"],
}
"""Sweeps over agents set these for an ensemble or an LSTM, both of which these families refuse."""

_LSTM = [f"{NETWORK_PREFIX}rnn.units=4"]
_PRIVILEGED_ENTRY = "tests.support.probe_tasks.PrivilegedReacher"
# A clipped value has no gradient.
_CRITIC = [f"task.entry={_PRIVILEGED_ENTRY}", *config_overrides(clip_value=False, grad_norm=0.01)]
_CLIPPED_CRITIC = [f"task.entry={_PRIVILEGED_ENTRY}", *config_overrides(e_clip=0.001)]
_VIDEO = ["capture_video=True"]
_WANDB = ["wandb_activate=True"]
_DEFAULT_NAME = ["experiment="]
_DISCRIMINATOR = config_overrides(adversarial_reward_coef=0.1, discriminator_units=[4])
_LOW_RATE = config_overrides(learning_rate=1e-4)  # The adaptive schedule cannot reach its limit.
_TRPO = config_overrides(base_optimizer="trpo", trpo__iterations=2)
_FISHER = config_overrides(fisher__interval=1, fisher__iterations=2)
_TWO_EPOCHS = config_overrides(mini_epochs=2)
_LONG_RUN = ["max_iterations=4"]
_LONG_EPISODES = ["task.env.episodeLength=13"]
_MANY_OFFSPRING = ["num_policies=8", *config_overrides(evolution__elites=4)]
_MANY_REPLACEMENTS = [
    "num_policies=4",
    "max_iterations=5",
    *config_overrides(population__worst_fraction=0.5, population__best_fraction=0.25),
]

_TOP_LEVEL_ROWS = {
    "sim": Row("warp", ["sim_device=cpu"]),
    "sim_device": Row("cuda:7", refused=MODES),
    "rl_device": Row("cuda:7", refused=MODES),
    "precision": Row("bf16"),
    "multi_gpu": Row(True, refused=MODES),
    "num_envs": Row(10),
    "default_num_envs.cuda": Row(10, refused=MODES),
    "default_num_envs.cpu": Row(10, ["num_envs=null", "default_num_envs.cpu=8"]),
    "num_policies": [Row(6, refused=("resume",), families=_ENSEMBLES), Row(6, refused=MODES)],
    "seed": Row(1, refused=("resume",)),
    "max_iterations": Row(1, resumed_value=3),
    "max_frames": Row(32, resumed_value=96),
    "config_dir": Row("missing", refused=MODES, error="--config-dir"),
    "train_dir": Row("elsewhere"),
    "experiment": Row("other"),
    "checkpoint": Row("../other.pth", refused=("resume",)),
    "resume": Row("True experiment=", refused=MODES, resumed_value=False),
    "test": Row(True, refused=("new", "resume")),
    "headless": Row(False, refused=MODES),
    "capture_video": Row(True),
    "capture_video_freq": Row(5, _VIDEO),
    "capture_video_len": Row(5, _VIDEO),
    "wandb_activate": Row(True),
    "wandb_project": Row("a", _WANDB),
    "wandb_entity": Row("a", _WANDB),
    "wandb_group": Row("a", _WANDB),
    "wandb_name": Row("a", _WANDB),
    "wandb_tags": Row("[a]", _WANDB),
    "task.name": Row("Other", _DEFAULT_NAME, refused=("resume",), error="task=Other"),
    "task.entry": Row(_PRIVILEGED_ENTRY),
    "task.isaacgym": Row("[a]", refused=MODES),
    "task.metric": Row("return"),
    "task.minimize_metric": Row(True, ["task.metric=return"]),
    "task.curriculum_keys": Row("[a]", refused=MODES),
    "train.name": Row("Other", _DEFAULT_NAME, refused=("resume",), error="train=Other"),
    "train.family": Row("Other", refused=MODES),
    "train.default_num_policies": [
        Row(6, ["num_policies=null", "train.default_num_policies=5"], ("resume",), _ENSEMBLES),
        Row(6, refused=MODES, error="num_policies"),
    ],
    "train.params.torch_threads": Row(3),
    "train.params.algo.name": Row("subclass", refused=("resume",)),
}
_NETWORK_ROWS = {
    "latent_size": [
        Row(5, refused=("resume",), families=("SAPG", "EPO", "CPO")),
        Row(5, refused=MODES),
    ],
    "initial_log_std": Row(-1, refused=("resume",)),
    "mlp.units": Row([5], refused=_LOADING_MODES),
    "mlp.activation": Row("tanh", refused=_LOADING_MODES),
    "rnn.units": [Row(4, refused=_LOADING_MODES, families=_UNSTACKED), Row(4, refused=MODES)],
    "rnn.layer_norm": [Row(False, _LSTM, _LOADING_MODES, _UNSTACKED), Row(False, refused=MODES)],
    "rnn.before_mlp": [Row(False, _LSTM, _LOADING_MODES, _UNSTACKED), Row(False, refused=MODES)],
    "separate": Row(False, refused=("resume",)),
    "orthogonal_init": Row(False, refused=_LOADING_MODES),
}
_CONFIG_ROWS = {
    "name": Row("a", refused=MODES),
    "env_name": Row("a", refused=MODES),
    "torch_compile": [Row(True, _LSTM, families=_UNSTACKED), Row(True)],
    "cuda_graphs": Row(True, refused=MODES),  # test_static_step.py emulates a GPU for False.
    "score_to_win": Row(-100, _LONG_RUN),
    "horizon_length": Row(6),
    "seq_length": Row(2, _LSTM),
    "minibatch_size": Row(8),
    "minibatch_size_per_env": Row(1),
    "mini_epochs": Row(4),
    "stagger_episodes": Row(False, _LONG_EPISODES, resume_arguments=("num_envs=10",)),
    "gamma": Row(0.5),
    "tau": Row(0.5),
    "value_target_steps": Row(1),
    "reward_shaper.scale_value": Row(3),
    "value_bootstrap": Row(False),
    "normalize_input": Row(False, refused=_LOADING_MODES),
    "normalize_value": Row(False, refused=_LOADING_MODES),
    "normalized_value_limit": Row(0.1),
    "normalize_advantage": Row(False),
    "e_clip": Row(0.001),
    "use_smooth_clamp": Row(True),
    "clip_value": Row(False, config_overrides(e_clip=0.001)),
    "critic_coef": Row(0.1),
    "entropy_coef": Row(0.1),
    "bounds_loss_coef": Row(1, config_overrides(bound_loss_type="regularisation")),
    "bound_loss_type": Row("regularisation"),
    "learning_rate": Row(0.001),
    "lr_schedule": Row("constant", config_overrides(kl_threshold=1000)),
    "schedule_type": [Row("legacy", _LOW_RATE, families=_UNSTACKED), Row("legacy", refused=MODES)],
    "kl_threshold": Row(1e-9),
    "kl_from": [
        Row("rollout", config_overrides(mini_epochs=4, kl_threshold=1e-4), families=_UNSTACKED),
        Row("with_off_policy", refused=MODES),
    ],
    "truncate_grads": Row(False, config_overrides(grad_norm=0.01)),
    "grad_norm": Row(0.01),
    "weight_decay": Row(0.1),
    "central_value_config.learning_rate": Row(0.001, _CRITIC),
    "central_value_config.lr_schedule": Row("linear", _CRITIC),
    "central_value_config.weight_decay": Row(0.1, _CRITIC),
    "central_value_config.mini_epochs": Row(2, _CRITIC),
    "central_value_config.minibatch_size": Row(8, _CRITIC),
    "central_value_config.minibatch_size_per_env": Row(1, _CRITIC),
    "central_value_config.clip_value": Row(False, _CLIPPED_CRITIC),
    "central_value_config.e_clip": Row(10, _CLIPPED_CRITIC),
    "central_value_config.truncate_grads": Row(False, _CRITIC),
    "central_value_config.grad_norm": Row(100, _CRITIC),
    "central_value_config.normalize_input": Row(False, _CRITIC, _LOADING_MODES),
    "central_value_config.network.name": Row(
        "a", _CRITIC, MODES, error="central_value_config.network"
    ),
    "central_value_config.network.mlp.units": Row([5], _CRITIC, _LOADING_MODES),
    "central_value_config.network.mlp.activation": Row("tanh", _CRITIC, _LOADING_MODES),
    "central_value_config.network.mlp.initializer.name": Row(
        "orthogonal_initializer", _CRITIC, _LOADING_MODES
    ),
    "use_experimental_cv": [
        Row(False, _CRITIC, families=_UNSTACKED),
        Row(False, [*_CRITIC, f"{NETWORK_PREFIX}separate=False"]),
    ],
    "games_to_track": Row(100),
    "diagnostics_interval": Row(0),
    "use_diagnostics": Row(True),
    "save_frequency": Row(1),
    "save_minutes": Row(1e-9),
    "save_best_after": Row(100),
    "print_stats": Row(True),
    "player.games_num": Row(2, is_evaluated=True),
    "player.deterministic": Row(False, is_evaluated=True),
    "player.policy": [
        Row(0, config_overrides(player__policy=1), families=_ENSEMBLES, is_evaluated=True),
        Row(1, refused=MODES),
    ],
    "player.timeout_steps": Row(1, is_evaluated=True),
    # SAPG
    "follower_entropy_coef": Row(0.1),
    "off_policy_blocks": Row(2),
    "off_policy_mixed": Row(True),
    "off_policy_clip": Row("mu"),
    # EPO
    "fitness.measure": Row("reached"),
    "fitness.episodes": Row(100),
    "evolution.enabled": Row(False),
    "evolution.warm_up": Row(100),
    "evolution.interval": Row(1, config_overrides(evolution__interval=100) + _LONG_RUN),
    "evolution.spread": Row(100),
    "evolution.elites": Row(2),
    "evolution.parents": Row("best", _MANY_OFFSPRING),
    "evolution.crossover": Row("uniform"),
    "evolution.mutation_std": Row(1),
    # CPO
    "coupling_coef": Row(0.1, config_overrides(target_ess_rate=0.5)),
    "forward_kl_temperature": Row(1),
    "reverse_kl_temperature": Row(1),
    "adversarial_reward_coef": Row(1, _DISCRIMINATOR),
    "discriminator_units": Row([5], _DISCRIMINATOR, ("resume",)),
    "target_ess_rate": Row(0.5),
    "couple_to_one_follower": Row(True),
    # PBT
    "population.interval_frames": Row(1, config_overrides(population__interval_frames=1000)),
    "population.initial_delay_frames": Row(
        0, config_overrides(population__initial_delay_frames=1000)
    ),
    "population.grace_frames": Row(1000, _MANY_REPLACEMENTS),
    "population.worst_fraction": Row(0.5),
    "population.best_fraction": Row(0.5, _MANY_REPLACEMENTS),
    "population.gap_in_deviations": Row(100),
    "population.gap_fraction": Row(100),
    "population.mutation_rate": Row(0),
    "population.mutation_factor": Row([2, 3]),
    "population.mutated": Row("[gamma]"),
    # CAPO
    "experts": Row(3),
    "aggregation": Row("best"),
    "base_optimizer": Row("trpo"),
    "optimizer_carry": Row("reset"),
    "warm_up_fraction": Row(1),
    "target_kl": Row(1e-9, _TWO_EPOCHS),
    "max_kl": Row(1e-6),
    "distillation_epochs": Row(0),
    "adam_epsilon": Row(0.1),
    "trpo.damping": Row(1, _TRPO),
    "trpo.iterations": Row(1, _TRPO),
    "trpo.fisher_fraction": Row(1, _TRPO),
    "fisher.interval": Row(0, _FISHER),
    "fisher.damping": Row(1, _FISHER),
    "fisher.iterations": Row(1, _FISHER),
}
_ROWS = {
    **_TOP_LEVEL_ROWS,
    **{NETWORK_PREFIX + key: rows for key, rows in _NETWORK_ROWS.items()},
    **{CONFIG_PREFIX + key: rows for key, rows in _CONFIG_ROWS.items()},
}
ROW_KEYS = {*_ROWS, *ALIASES}


def find_row(key, family):
    """Return the row of `key`. An alias has the row of its top-level key."""
    rows = _ROWS[ALIASES.get(key, key)]
    rows = rows if isinstance(rows, list) else [rows]
    row = next(row for row in rows if family in row.families)
    return replace(row, error=ALIASES[key]) if key in ALIASES else row
