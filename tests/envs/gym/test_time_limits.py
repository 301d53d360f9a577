import pytest

from ensemble_rl.config.files import list_choices
from ensemble_rl.runner.builder import build_agent
from tests.support.commands import config_overrides
from tests.support.environments import build_spec_and_env
from tests.support.gymnasium_tasks import get_task_overrides

TRAINING_OVERRIDES = config_overrides(
    gamma=0.9,
    horizon_length=8,
    minibatch_size_per_env=4,
    mini_epochs=4,
    learning_rate=0.01,
    lr_schedule="constant",
    save_best_after=99,
    torch_compile=False,
    print_stats=False,
)
# Each count is about three iterations more than the agent needs to pass.
DEFAULT_ITERATION_COUNT = 14
ITERATION_COUNTS = {"SAPG": 9, "CPO": 9, "EPO": 9, "PPO": 11, "CAPOAvg": 11, "BestOfK": 11}


@pytest.mark.parametrize("limit_is_terminal", [False, True])
@pytest.mark.parametrize("agent_name", list_choices("train"))
def test_agent_distinguishes_truncation_from_termination(agent_name, limit_is_terminal):
    spec, env = build_spec_and_env(
        *get_task_overrides("OptimalStopping"),
        f"+task.env.limit_is_terminal={limit_is_terminal}",
        f"train={agent_name}",
        "num_envs=64",
        f"max_iterations={ITERATION_COUNTS.get(agent_name, DEFAULT_ITERATION_COUNT)}",
        *(["num_policies=4"] if agent_name in ("EPO", "PBT") else []),
        "train.params.network.mlp.units=[8]",
        *TRAINING_OVERRIDES,
    )
    agent = build_agent(spec, env)
    agent.train()
    leader_actions = agent.rollout.actions[:, agent.blocks.ranges[agent.leader]]
    stop_rate = (leader_actions > 0).float().mean().item()
    assert stop_rate == pytest.approx(1 if limit_is_terminal else 0, abs=0.15)
