import pytest
from rl_games.algos_torch.a2c_continuous import A2CAgent

from ensemble_rl.agents import registry
from ensemble_rl.agents.on_policy import PPOAgent
from ensemble_rl.errors import UserError


@pytest.mark.parametrize("name", sorted(registry.AGENT_CLASSES))
def test_agent_class_is_a2c_agent_with_at_most_two_project_base_classes(name):
    agent_class = registry.get_agent_class(name)
    assert issubclass(agent_class, A2CAgent)
    project_bases = [
        base for base in agent_class.__mro__[1:] if base.__module__.startswith("ensemble_rl.")
    ]
    assert len(project_bases) <= 2, project_bases


def test_get_agent_class_rejects_unknown_name():
    with pytest.raises(UserError, match="dqn"):
        registry.get_agent_class("dqn")


def test_register_agent_rejects_duplicate_name():
    with pytest.raises(ValueError, match="'cpo' is registered for CPOAgent"):
        registry.register_agent("cpo", PPOAgent)
