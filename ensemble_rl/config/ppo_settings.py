"""PPO's keys under `train.params.config`. cfg/train/PPO.yaml documents them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Dict, Mapping, Optional, Sequence, TypeVar

from ensemble_rl.config.dotted_keys import flatten_keys
from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.config.run_settings import MAX_ENVS
from ensemble_rl.config.schema import Section, get_field_names, parse_settings
from ensemble_rl.errors import UserError

Settings = TypeVar("Settings", bound="PPOSettings")

TUNABLE_SETTINGS = (
    "learning_rate",
    "kl_threshold",
    "grad_norm",
    "gamma",
    "tau",
    "e_clip",
    "critic_coef",
    "entropy_coef",
    "bounds_loss_coef",
    "mini_epochs",
)
# Errors name these keys by the top-level key that sets them.
_TOP_LEVEL_NAMES = {
    "num_actors": "num_envs",
    "num_policies": "num_policies",
    "max_epochs": "max_iterations",
    "max_frames": "max_frames",
    "precision": "precision",
}


@dataclass
class RewardShaperSettings:
    scale_value: float


class _ClippingSettings:
    """The limits that rl-games expresses as a flag and a value."""

    clip_value: bool
    e_clip: float
    truncate_grads: bool
    grad_norm: float

    @property
    def value_clip(self) -> Optional[float]:
        return self.e_clip if self.clip_value else None

    @property
    def max_grad_norm(self) -> Optional[float]:
        return self.grad_norm if self.truncate_grads else None


@dataclass
class CentralValueSettings(_ClippingSettings):
    learning_rate: float
    lr_schedule: Optional[str]
    weight_decay: float
    mini_epochs: int
    minibatch_size: Optional[int]
    minibatch_size_per_env: int
    clip_value: bool
    e_clip: float
    truncate_grads: bool
    grad_norm: float
    normalize_input: bool
    network: Dict[str, Any]


@dataclass
class PlayerSettings:
    games_num: int
    deterministic: bool
    policy: Optional[int]
    timeout_steps: Optional[int]


@dataclass
class PPOSettings(Section, _ClippingSettings):
    path = "train.params.config."
    schedule_types: ClassVar[Sequence[str]] = ("standard", "legacy")
    """The values of `schedule_type` that the agent supports."""
    has_stacked_network: ClassVar[bool] = False
    """Whether the agent trains stacked copies of an MLP, which may have a separate critic."""
    unused_network_keys: ClassVar[Sequence[str]] = ("latent_size",)
    """The keys of `train.params.network` that the agent's network never reads."""

    name: str
    env_name: str
    device: str
    train_dir: str
    full_experiment_name: str
    precision: str
    torch_compile: Optional[bool]
    cuda_graphs: Optional[bool]
    num_actors: int
    num_policies: int
    max_epochs: int
    max_frames: int
    score_to_win: Optional[float]

    horizon_length: int
    seq_length: int
    minibatch_size: Optional[int]
    minibatch_size_per_env: int
    mini_epochs: int
    stagger_episodes: bool

    gamma: float
    tau: float
    value_target_steps: Optional[int]
    reward_shaper: RewardShaperSettings
    value_bootstrap: bool
    normalize_input: bool
    normalize_value: bool
    normalized_value_limit: Optional[float]
    normalize_advantage: bool

    e_clip: float
    use_smooth_clamp: bool
    clip_value: bool
    critic_coef: float
    entropy_coef: float
    bounds_loss_coef: float
    bound_loss_type: str

    learning_rate: float
    lr_schedule: Optional[str]
    schedule_type: str
    kl_threshold: float
    kl_from: str
    truncate_grads: bool
    grad_norm: float
    weight_decay: float

    central_value_config: CentralValueSettings
    use_experimental_cv: bool

    games_to_track: int
    diagnostics_interval: int
    use_diagnostics: bool
    save_frequency: int
    save_minutes: float
    save_best_after: int
    print_stats: bool
    player: PlayerSettings

    @classmethod
    def read(cls: type[Settings], config: Mapping[str, Any]) -> Settings:
        """Parse a configuration to which rl-games' Runner has added its own keys and objects."""
        values = {key: config[key] for key in get_field_names(cls)}
        values["reward_shaper"] = {"scale_value": config["reward_shaper"].scale_value}
        return parse_settings(cls, values, cls.path)

    def find_changes(self, previous: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values of a stored `train.params.config` that differ, by dotted key."""
        values = flatten_keys(asdict(self))
        changes = {}
        for key, value in flatten_keys(previous).items():
            if isinstance(value, str) and type(values.get(key)) in (int, float):
                value = float(value)  # PyYAML reads 1e-3 as a string.
            if value != values.get(key, value):
                changes[key] = value
        return changes

    def __post_init__(self) -> None:
        self.require("num_actors", 1 <= self.num_actors <= MAX_ENVS, f"from 1 to {MAX_ENVS}")
        self.check_num_policies()
        self.require_choice("precision", ["auto", "fp32", "bf16"])
        self.require_choice("lr_schedule", ["adaptive", "linear", "constant", None])
        self.require_choice("schedule_type", self.schedule_types)
        self.require_choice("kl_from", ["previous_pass", "with_off_policy", "rollout"])
        self.require_choice("bound_loss_type", ["bound", "regularisation"])
        self._check_central_value()
        has_graphs = self.device.startswith("cuda") and not self.has_stacked_network
        expected = "null or False on a CPU, and for CAPO and its baselines"
        self.require("cuda_graphs", has_graphs or not self.cuda_graphs, expected)
        self.require_positive(
            "horizon_length",
            "seq_length",
            "minibatch_size_per_env",
            "mini_epochs",
            "e_clip",
            "kl_threshold",
            "grad_norm",
            "games_to_track",
            "reward_shaper.scale_value",
            "player.games_num",
        )
        if self.player.timeout_steps is not None:
            self.require_positive("player.timeout_steps")
        self.require_non_negative(
            "learning_rate",
            "critic_coef",
            "entropy_coef",
            "bounds_loss_coef",
            "diagnostics_interval",
            "weight_decay",
            "save_frequency",
            "save_minutes",
            "save_best_after",
        )
        expected = f"from 0 to {self.num_policies - 1}, or null for the leader"
        self.require("player.policy", 0 <= (self.player.policy or 0) < self.num_policies, expected)
        for key in ("value_target_steps", "normalized_value_limit"):
            if self.get_value(key) is not None:
                self.require_positive(key)
        for key in ("gamma", "tau"):
            self.require(key, 0 <= getattr(self, key) <= 1, "from 0 to 1")
        for key in ("max_epochs", "max_frames"):
            limit = getattr(self, key)
            self.require(key, limit > 0 or limit == -1, "above 0, or -1 for no limit")
        if self.lr_schedule == "linear" and self.max_epochs == self.max_frames == -1:
            raise UserError("lr_schedule=linear needs max_iterations or max_frames; both are -1.")
        if self.minibatch_size is not None:
            sample_count = self.frames_per_iteration
            expected = f"from 1 to num_envs x horizon_length ({sample_count})"
            self.require("minibatch_size", 1 <= self.minibatch_size <= sample_count, expected)

    def check_num_policies(self) -> None:
        self.require(
            "num_policies", self.num_policies == 1, "1 for PPO (the ensemble agents take more)"
        )

    def check_network(self, network: NetworkSettings) -> None:
        for key in ("separate", "orthogonal_init"):
            expected = "False: only CAPO and its baselines support it"
            network.require(key, not network.get_value(key), expected)
        self.get_sequence_length(bool(network.lstm_units))

    def get_sequence_length(self, is_recurrent: bool) -> int:
        """Return the validated length of a training sequence, which is 1 without an LSTM."""
        length = self.seq_length if is_recurrent else 1
        expected = f"a divisor of horizon_length ({self.horizon_length})"
        self.require("seq_length", self.horizon_length % length == 0, expected)
        return length

    def _check_central_value(self) -> None:
        path = "central_value_config."
        self.require_choice(f"{path}lr_schedule", ["linear", "constant", None])
        self.require_non_negative(f"{path}learning_rate", f"{path}weight_decay")
        positive_keys = ["mini_epochs", "minibatch_size_per_env", "e_clip", "grad_norm"]
        if self.central_value_config.minibatch_size is not None:
            positive_keys.append("minibatch_size")
        self.require_positive(*(path + key for key in positive_keys))

    def get_full_key(self, key: str) -> str:
        return _TOP_LEVEL_NAMES.get(key, self.path + key)

    @property
    def frames_per_iteration(self) -> int:
        """The number of frames that one rank collects in an iteration."""
        return self.num_actors * self.horizon_length

    @property
    def network_count(self) -> int:
        """The number of copies of the network that training holds in memory."""
        return 1

    @property
    def effective_minibatch_size(self) -> int:
        return self.minibatch_size or self.minibatch_size_per_env * self.num_actors

    def count_remaining_iterations(
        self, iteration: int, frame: int, frames_per_iteration: int
    ) -> int | None:
        """Return the iterations until `max_epochs` or `max_frames`, or None if neither is set."""
        counts = []
        if self.max_epochs > 0:
            counts.append(self.max_epochs - iteration)
        if self.max_frames > 0:
            counts.append(-((frame - self.max_frames) // frames_per_iteration))  # Rounds up.
        return max(0, min(counts)) if counts else None
