"""Groups the runs that are seeds of one experiment, and labels each group."""

from __future__ import annotations

import re
from collections import Counter
from colorsys import hls_to_rgb
from dataclasses import dataclass
from typing import Any, Sequence

from ensemble_rl.report.derived_settings import find_copied_keys, find_overridden_keys
from ensemble_rl.report.run_data import Run

_IGNORED_KEYS = re.compile(
    r"seed|experiment|train_dir|config_dir|resume|max_frames|max_iterations|headless|test"
    r"|wandb_.*|capture_video.*|default_num_envs\..*|task\.(minimize_)?metric"
    r"|task\.published\..*|train\.default_num_policies"
    r"|train\.params\.(seed|torch_threads|load_path|load_checkpoint)"
    r"|train\.params\.config\.(name|full_experiment_name|train_dir|max_epochs|max_frames"
    r"|save_.*|print_stats|player\..*)"
)
# These identify what was measured, whether or not a command set them.
_ALWAYS_LABELED_KEYS = {"sim", "ranks"}
_MAX_LABEL_KEYS = 4
_COLORS = ("0072b2", "d55e00", "009e73", "b0499a", "d99a00", "4aa8e0", "5b4bc4", "8a5a2b", "7c9a1e")
_KEY_PREFIX = re.compile(r"^(train\.params\.(config|network)|task\.env)\.")


@dataclass(eq=False)
class Group:
    label: str
    other_differences: list[str]
    """The distinguishing settings that `label` omits."""
    runs: list[Run]
    color: str = ""


class _Experiment:
    """The settings that a group's runs share."""

    def __init__(self, settings: dict[str, str], runs: list[Run]) -> None:
        self.settings = settings
        self.runs = runs
        self.agent = settings["train.name"]
        self.copied_keys = find_copied_keys(runs[0])

    def find_differences(self, experiments: Sequence[_Experiment]) -> list[str]:
        """Return the keys whose value most `experiments` lack, so that a baseline has none."""
        same_agent = [other for other in experiments if other.agent == self.agent]
        keys = {key for other in experiments for key in other.settings} - self.copied_keys
        differences = []
        for key in sorted(keys, key=lambda key: (key.count("."), key)):
            peers = same_agent if key.startswith("train.") or key == "num_policies" else experiments
            equal_count = sum(other.settings.get(key) == self.settings.get(key) for other in peers)
            # A copy is never listed, so it is the baseline even if most experiments override it.
            overrides_copy = key in self.settings and any(
                key in other.copied_keys for other in peers
            )
            if overrides_copy or 2 * equal_count <= len(peers):
                differences.append(key)
        return differences

    def format_settings(self, keys: Sequence[str]) -> list[str]:
        return [f"{_KEY_PREFIX.sub('', key)}={self.settings.get(key, 'null')}" for key in keys]


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group one task's runs by their settings. Return the groups sorted by label."""
    members: dict[frozenset[tuple[str, str]], list[Run]] = {}
    for run in runs:
        members.setdefault(frozenset(_get_experiment_settings(run).items()), []).append(run)
    experiments = [_Experiment(dict(items), seeds) for items, seeds in members.items()]
    overridden_keys = _ALWAYS_LABELED_KEYS.union(*map(find_overridden_keys, runs))
    differences = {each: each.find_differences(experiments) for each in experiments}
    label_keys = {
        each: [key for key in keys if key in overridden_keys] for each, keys in differences.items()
    }
    short_labels = {
        each: [each.agent, *each.format_settings(label_keys[each])] for each in experiments
    }
    groups = []
    label_counts: Counter[str] = Counter()
    for experiment, keys in label_keys.items():
        # Keys that no command set, as after an edit of a YAML file, only resolve equal labels.
        ambiguous = [each for each in experiments if short_labels[each] == short_labels[experiment]]
        keys = keys + [key for key in experiment.find_differences(ambiguous) if key not in keys]
        label = " ".join([experiment.agent, *experiment.format_settings(keys[:_MAX_LABEL_KEYS])])
        if len(keys) > _MAX_LABEL_KEYS:
            label += f" and {len(keys) - _MAX_LABEL_KEYS} more"
        label_counts[label] += 1
        label += f" ({label_counts[label]})" if label_counts[label] > 1 else ""
        all_keys = dict.fromkeys([*keys, *differences[experiment]])
        other_keys = [key for key in all_keys if key not in keys[:_MAX_LABEL_KEYS]]
        groups.append(Group(label, experiment.format_settings(other_keys), experiment.runs))
    groups.sort(key=lambda group: group.label)
    for index, group in enumerate(groups):
        rgb = bytes(int(255 * part) for part in hls_to_rgb(index * 0.381966 % 1, 0.42, 0.6))
        group.color = _COLORS[index] if index < len(_COLORS) else rgb.hex()
    return groups


def _get_experiment_settings(run: Run) -> dict[str, str]:
    ranks = run.history.records[-1].get("ranks", 1) if run.history.records else 1
    settings = {"ranks": str(ranks), "train.name": ""}  # The rank count multiplies the batch size.
    copied_keys = find_copied_keys(run)
    for key, value in run.settings.items():
        if not (key in copied_keys or value in (None, "") or _IGNORED_KEYS.fullmatch(key)):
            settings[key] = _normalize_value(value)
    return settings


def _normalize_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_normalize_value, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return re.sub(r"^cuda:\d+$", "cuda", str(value))
