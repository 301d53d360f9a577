"""The top-level keys. cfg/config.yaml documents them."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Dict, List, Optional

from ensemble_rl.config.dotted_keys import get_value
from ensemble_rl.config.isaac_gym import select_shared_keys
from ensemble_rl.config.schema import Section, get_field_names, parse_settings
from ensemble_rl.config.task_kind import TaskKind, get_task_kind

MAX_SEED = 2**32 - 1
MAX_ENVS = 2**20
MAX_VIDEO_STEPS = 2000


@dataclass
class TaskSection:
    name: str
    entry: Optional[str]
    metric: str
    minimize_metric: bool
    isaacgym: List[str]
    env: Dict[str, Any]
    curriculum_keys: List[str]
    published: Dict[str, Any]
    id: Optional[str] = None
    """Only Gymnasium tasks have an ID."""

    @property
    def display_name(self) -> str:
        return self.id or self.name


@dataclass
class AlgoSection:
    name: str


@dataclass
class ParamsSection:
    seed: int
    torch_threads: int
    algo: AlgoSection
    network: Dict[str, Any]
    config: Dict[str, Any]


@dataclass
class TrainSection:
    name: str
    family: str
    default_num_policies: int
    params: ParamsSection


@dataclass
class DefaultNumEnvs:
    cpu: int
    cuda: int


@dataclass
class RunSettings(Section):
    path = ""

    task: TaskSection
    train: TrainSection
    sim: str
    sim_device: str
    rl_device: str
    precision: str
    num_envs: Optional[int]
    default_num_envs: DefaultNumEnvs
    num_policies: Optional[int]
    seed: int
    max_iterations: int
    max_frames: int
    config_dir: str
    train_dir: str
    experiment: str
    checkpoint: str
    test: bool
    headless: bool
    resume: bool
    multi_gpu: bool
    capture_video: bool
    capture_video_freq: int
    capture_video_len: int
    wandb_activate: bool
    wandb_project: str
    wandb_entity: str
    wandb_group: str
    wandb_name: str
    wandb_tags: List[str]

    def __post_init__(self) -> None:
        expected = f"from 0 to {MAX_SEED}, or seed=-1 for a random one"
        for key in ("seed", "train.params.seed"):
            self.require(key, self.seed == -1 or 0 <= self.get_value(key) <= MAX_SEED, expected)
        if self.num_envs is not None:
            self.require("num_envs", 1 <= self.num_envs <= MAX_ENVS, f"from 1 to {MAX_ENVS}")
        self.require("num_policies", self.num_policies is None or self.num_policies > 0, "above 0")
        self.require_non_negative("train.params.torch_threads")
        self.require("test", bool(self.checkpoint) or not self.test, "given with checkpoint=RUN")
        self.check_display()
        for key in ("resume", "multi_gpu", "capture_video", "wandb_activate"):
            self.require(key, not (self.test and getattr(self, key)), "False with test=True")
        name = Path(os.path.normpath(self.experiment or "default"))
        is_inside = not name.anchor and name.parts[:1] not in ((), ("..",))
        self.require("experiment", is_inside, f"a name inside train_dir ({self.train_dir})")
        self.require_positive("capture_video_freq")
        expected = f"from 1 to {MAX_VIDEO_STEPS}"
        self.require("capture_video_len", 1 <= self.capture_video_len <= MAX_VIDEO_STEPS, expected)

    def check_display(self) -> None:
        self.require("headless", self.headless or self.test, "True in training, on this simulator")


@dataclass
class IsaacGymRunSettings(RunSettings):
    """Adds the keys of cfg/isaacgym.yaml."""

    pipeline: str
    physics_engine: str
    solver_type: int
    num_threads: int
    num_subscenes: int
    graphics_device_id: int
    force_render: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("pipeline", ["gpu", "cpu"])
        self.require_choice("physics_engine", ["physx", "flex"])
        self.require_choice("solver_type", [0, 1])
        self.require_non_negative("num_threads", "num_subscenes")

    def check_display(self) -> None:
        self.require("capture_video", not self.capture_video, "False under sim=isaacgym")


def read_run_settings(values: Dict[str, Any]) -> RunSettings:
    """Validate the top-level keys of a resolved configuration."""
    schema: type[RunSettings] = RunSettings
    outline = copy.deepcopy(values)
    if get_task_kind(values["task"]) is TaskKind.ISAAC_GYM:
        schema = IsaacGymRunSettings
        # The task's other keys come from its file in isaacgymenvs, which alone reads them.
        outline["task"] = select_shared_keys(outline["task"], get_field_names(TaskSection))
    # These have their own schemas, and OmegaConf would take most of its time to copy them.
    sections = {}
    for path in ("task.env", "task.published", "train.params.network", "train.params.config"):
        parent_path, _, name = path.rpartition(".")
        parent = get_value(outline, parent_path)
        if isinstance(get_value(parent, name), dict):
            sections[parent_path, name], parent[name] = parent[name], {}
    settings = parse_settings(schema, outline, "")
    for (parent_path, name), section in sections.items():
        setattr(settings.get_value(parent_path), name, section)
    return settings
