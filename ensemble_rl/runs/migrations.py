"""Upgrades stored checkpoints and configurations, so that other code sees one format.

To change the format, increase `FORMAT_VERSION` and add a step to `migrate_checkpoint`. To add a
setting, add its earlier value to the settings tables. The report imports this without torch.
"""

from __future__ import annotations

import copy
from collections import Counter
from typing import Any, Mapping

from ensemble_rl.config.task_kind import TaskKind, get_task_kind

FORMAT_VERSION = 4

# Settings that were added later, with the values that earlier runs were trained with.
_SOFT_CONTACTS = {
    "integrator": "implicitfast",
    "cone": "pyramidal",
    "impratio": 1.0,
    "timeConstant": 0.02,
    "torsionalFriction": 0.0,
}
# By a key of `task.env` that identifies the family, so that users' subclasses are migrated too.
_TASK_SETTINGS: dict[str, dict[str, Any]] = {
    "keypointRewScale": {  # AllegroKuka
        "contacts": _SOFT_CONTACTS,
        "fingerDrive": {"stiffness": 40.0, "damping": 5.0, "armature": 0.01, "speedLimit": None},
        "tableFrictionDamping": None,
    },
    "rotRewardScale": {"contacts": _SOFT_CONTACTS},  # ShadowHand and AllegroHand
    "actionDelayAfter": {"evaluationLevels": [0, 9]},  # A1Parkour
}
_LEARNER_SETTINGS = {
    "normalized_value_limit": None,
    "kl_from": "previous_pass",
    "stagger_episodes": False,
    "cuda_graphs": None,
}

# Format 2's keys were attribute names. These map format 3's keys to them.
_GENETIC_KEYS = {"next_iteration": "_earliest_event"}
_POPULATION_KEYS = {
    "peak_scores": "_peaks",
    "replacement_frames": "_restarted_at",
    "next_selection_frame": "_next_selection",
}
# These were the entries of lists.
_ROLLOUT_KEYS = ("observations", "resets", "lstm_hidden", "lstm_cell")
_LAYOUT_KEYS = ("world_size", "num_envs", "rl_device", "sim_device", "sim", "seed", "task_env")
_JOINT_LIMIT_PATHS = {"_lower": "_lower_limits", "_upper": "_upper_limits"}
# By the marker key of a task family: its attribute paths in format 2, and their current names.
_TASK_ATTRIBUTE_RENAMES = {
    "keypointRewScale": {  # AllegroKuka
        **_JOINT_LIMIT_PATHS,
        "_lead": "_max_target_offsets",
        "scales": "object_scales",
        "closest": "min_distances",
        "near_steps": "near_goal_steps",
        "force_chance": "force_probability",
        "_hold": "_hold_steps",
        "_longest_hold": "_max_hold_steps",
        "_progress_before": "_observed_progress",
    },
    "rotRewardScale": {  # ShadowHand and AllegroHand
        **_JOINT_LIMIT_PATHS,
        "_driven": "_actuated_joints",
        "_cube_start": "_spawn_position",
        "_reached": "_succeeded",
    },
    "frankaDofNoise": {  # FrankaCubeStack and FrankaCubePush
        **_JOINT_LIMIT_PATHS,
        "_start": "_default_angles",
        "_full_action": "_action_scale",
        "_efforts": "_effort_limits",
        "arm._entries": "arm._entry_indices",
    },
    "randomCommandVelocityRanges": {  # Anymal
        "_stance": "_default_angles",
        "_down": "_gravity_direction",
        "_start_pose": "_initial_pose",
    },
    "jointsAtLimitCost": {  # Humanoid
        **_JOINT_LIMIT_PATHS,
        "_middle": "_range_centers",
        "_reach": "_half_ranges",
        "_strengths": "_relative_gears",
        "_target": "_target_position",
        "_start_pose": "_initial_pose",
    },
    "startPoses": {  # DMCHumanoidRun
        "_start_position": "_initial_position",
        "_start_angles": "_initial_angles",
    },
    "actionDelayAfter": {  # A1Parkour
        "_stance": "_default_angles",
        "_start_pose": "_initial_pose",
        "_scan": "_scan_points",
        "_scan_groups": "_scan_group_starts",
        "_constants": "_padded_parameters",
        "steps": "step_count",
        "_steps_trained": "_training_step_count",
        "speed": "commanded_speed",
        "_last_joint_speeds": "_last_joint_velocities",
        "_feet_loaded": "_last_foot_contacts",
        "_feet_down": "_filtered_foot_contacts",
        "_ground": "_scan_heights",
        "terrain._floors": "terrain._tile_floor_heights",
        "course._this_and_next": "course._lookahead_offsets",
        "course.reached": "course.waypoint_index",
        "course._waited": "course._steps_near_waypoint",
    },
}


def migrate_checkpoint(state: dict[str, Any]) -> None:
    """Upgrade a checkpoint in place. A key that its own format requires raises KeyError."""
    migrate_config(state["config"])
    if state["format_version"] == 1:
        _upgrade_format_1(state)
    if state["format_version"] == 2:
        _upgrade_format_2(state)
    if state["format_version"] == 3:
        _upgrade_format_3(state)
    for rank_state in state.get("environments") or ():
        # Episodes continue only if this equals the migrated task.env.
        _migrate_task_settings(rank_state["layout"]["task_env"] or {})


def migrate_config(config: Any) -> None:
    """Upgrade the configuration of a checkpoint or a config.yaml in place."""
    _set_defaults(_get_section(config, "task"), {"minimize_metric": False})
    _migrate_task_settings(_get_section(config, "task", "env"))
    task = _get_section(config, "task")
    if task.get("metric") == "mean_terrain_level" and "actionDelayAfter" in task.get("env", ()):
        task["metric"] = "cleared_level"  # A1Parkour's previous metric was not an episode measure.
    _set_defaults(_get_section(config, "train", "params", "config"), _LEARNER_SETTINGS)


def derive_interface(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Compute the `interface` that format 1 did not record.

    It is not part of `migrate_checkpoint`, because it has to build a Gymnasium task, whose actions
    were scaled, and most readers of a checkpoint need neither.
    """
    from ensemble_rl.envs.base import describe_interface
    from ensemble_rl.envs.gym.factory import create_gymnasium_factory

    weights = checkpoint["model"]
    config = checkpoint["config"]
    input_layers = ["actor_layers.0.weight", "layers.0.weight"]
    if _get_section(config, "train", "params", "network", "rnn").get("before_mlp"):
        input_layers.insert(0, "lstm.weight_ih")
    input_size = next(weights[name] for name in input_layers if name in weights).shape[1]
    latent_size = weights["latents"].shape[1] if "latents" in weights else 0
    env_info: Any = {}
    if get_task_kind(config["task"]) is TaskKind.GYMNASIUM:
        probe = {"task": config["task"], "sim": config["sim"], "num_envs": 1, "rl_device": "cpu"}
        env_info = create_gymnasium_factory(probe)(1, 0).get_env_info()
    return describe_interface(env_info, input_size - latent_size, weights["log_std"].shape[1])


def _upgrade_format_1(state: dict[str, Any]) -> None:
    """Format 2 added keys. None marks the state that format 1 did not record."""
    # In the earliest files the LSTM always preceded the MLP.
    rnn = _get_section(state["config"], "train", "params", "network", "rnn")
    rnn.setdefault("before_mlp", True)
    for key in ("interface", "critic", "learning_rate_setting", "progress"):
        state.setdefault(key, None)
    for member in state.get("population", ()):
        member.setdefault("critic", None)
    if _get_algorithm_name(state) == "cpo":
        state.setdefault("coupling_coef", None)
    state["format_version"] = 2


def _upgrade_format_2(state: dict[str, Any]) -> None:
    """Format 3 names its keys explicitly, and tells an absent value from a missing key."""
    algorithm_name = _get_algorithm_name(state)
    progress = state["progress"]
    is_last = "environments" in state or "logs" in state  # Only last.pth has these.

    def get_step_count(member: int | None = None) -> int:
        if progress is None:
            return 0
        return (progress if member is None else progress[f"members.{member}"])["optimiser_steps"]

    if algorithm_name == "pbt":
        state["optimizer_steps"] = get_step_count(state["leader"])
        if not is_last:
            state.setdefault("population", None)
        for index, member in enumerate(state["population"] or ()):
            member["optimizer_steps"] = get_step_count(index)
    else:
        state["optimizer_steps"] = get_step_count()
    if algorithm_name == "cpo" and not {"discriminator", "discriminator_optimizer"} & set(state):
        state.update(discriminator=None, discriminator_optimizer=None)
    if progress is not None:
        state["progress"] = _convert_progress(progress, algorithm_name, is_last)
    if is_last:
        state["environments"] = [
            _convert_rank_state(rank_state) for rank_state in state["environments"]
        ]
    else:
        state.update(environments=None, logs=None)
    state.update(format_version=3, omitted_keys=[])


def _upgrade_format_3(state: dict[str, Any]) -> None:
    """Format 4 has unbiased episode statistics, which cannot continue from the earlier ones."""
    progress = state["progress"]
    if progress is not None:
        progress.pop("episodes", None)
        score = state["best_score"]
        progress["best"] = {
            **dict.fromkeys(
                ("objective", "latest_score", "top_score", "top_snapshot", "candidate")
            ),
            "stage": progress["best"]["stage"],
            "highest_return": score and score[1],
            "has_declined": score is not None,  # So that a resumed run keeps a copy of best.pth.
        }
        if progress["evolution"] is not None:
            stage = progress["evolution"].pop("fitness")["stage"]
            if "peak_scores" in progress["evolution"]:
                progress["evolution"]["peak_stage"] = stage
    for rank_state in state.get("environments") or ():
        learner = rank_state["learner"]
        if learner is not None:
            learner.pop("fitness", None)
            learner["nan_filter"]["outliers"] = None
            running_totals = learner["episodes"]["running_totals"]
            learner["episodes"] = {
                "running_totals": running_totals,
                **dict.fromkeys(("estimator", "logged_policy", "next_logged_policy")),
                "replacement_times": [],
                "stages": [],
            }
            learner["stagger"] = {"remaining_rollouts": running_totals[0].long().fill_(-1)}
    state["format_version"] = 4


def _convert_progress(
    progress: Mapping[str, Any], algorithm_name: str, is_last: bool
) -> dict[str, Any]:
    evolution = None
    if algorithm_name in ("epo", "cpo", "pbt"):
        evolution = {
            **_rename(progress, _POPULATION_KEYS if algorithm_name == "pbt" else _GENETIC_KEYS),
            "event_count": progress["events"]["count"],
            "fitness": {"stage": progress["fitness"]["_stage"]},
        }
    # `agent.save` omitted the diagnostics if it was called before `agent.train`.
    diagnostics = progress["diagnostics"] if is_last else progress.get("diagnostics")
    diagnostics_keys = {"generator": "_generator", "call_count": "_calls"}
    logger_keys = {"elapsed_seconds": "elapsed", "last_logged_second": "_logged_second"}
    return {
        "best": _rename(progress["best"], {"stage": "_stage"}),
        "logger": _rename(progress["metrics"], logger_keys),
        "diagnostics": diagnostics and _rename(diagnostics, diagnostics_keys),
        "evolution": evolution,
    }


def _convert_rank_state(rank_state: Mapping[str, Any]) -> dict[str, Any]:
    learner = rank_state["learner"]
    if learner is not None:
        learner = {
            "episodes": {"running_totals": learner["episodes"]["_running"]},
            "rollout": dict(zip(_ROLLOUT_KEYS, learner["rollout"]["_carried"])),
            "nan_filter": _rename(learner["containment"], {"invalid_episode_mask": "_spoiled"}),
        }
    layout = dict(zip(_LAYOUT_KEYS, rank_state["layout"]))
    simulation = rank_state["simulation"]
    return {
        "generators": rank_state["generators"],
        "layout": layout,
        "simulation": simulation and _migrate_task_state(layout["task_env"] or {}, simulation),
        "learner": learner,
    }


def _get_algorithm_name(state: Mapping[str, Any]) -> str:
    return state["config"]["train"]["params"]["algo"]["name"]


def _rename(section: Mapping[str, Any], old_keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: section[old_key] for key, old_key in old_keys.items()}


def _migrate_task_settings(env: dict[str, Any]) -> None:
    for marker, settings in _TASK_SETTINGS.items():
        if marker in env and "maxContacts" in env:  # Isaac Gym's tasks have no maxContacts.
            _set_defaults(env, settings)


def _migrate_task_state(env_settings: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """Convert the keys of a task's state from format 2, where they were attribute paths.

    A family's renames apply if `env_settings` has its marker key and `state` has all of its old
    paths. That includes users' subclasses, and excludes other tasks that have the marker key.
    """
    for marker, renames in _TASK_ATTRIBUTE_RENAMES.items():
        if marker in env_settings and renames.keys() <= state.keys():
            state = {renames.get(path, path): value for path, value in state.items()}

    # A key is a path without leading underscores, unless that would give two paths the same key.
    keys = {path: ".".join(name.lstrip("_") for name in path.split(".")) for path in state}
    key_counts = Counter(keys.values())
    return {key if key_counts[key] == 1 else path: state[path] for path, key in keys.items()}


def _set_defaults(section: dict[str, Any], values: dict[str, Any]) -> None:
    for key, value in values.items():
        section.setdefault(key, copy.deepcopy(value))


def _get_section(config: Any, *path: str) -> dict[str, Any]:
    """Return the nested mapping at `path`, or a new empty one."""
    for key in path:
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else {}
