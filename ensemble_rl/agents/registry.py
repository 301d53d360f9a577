"""The agents, by their value of `train.params.algo.name`.

An agent's class names its settings, its algorithm and its network, so no other code tests a name.
"""

from __future__ import annotations

from typing import Any, Mapping

from ensemble_rl.agents.base import BaseAgent
from ensemble_rl.agents.on_policy import CAPOAgent, CPOAgent, EPOAgent, PPOAgent, SAPGAgent
from ensemble_rl.agents.pbt import PBTAgent
from ensemble_rl.errors import build_unknown_value_error

AGENT_CLASSES: dict[str, type[BaseAgent]] = {
    "ppo": PPOAgent,
    "sapg": SAPGAgent,
    "cpo": CPOAgent,
    "epo": EPOAgent,
    "pbt": PBTAgent,
    "capo": CAPOAgent,
}


def register_agent(name: str, agent_class: type[BaseAgent]) -> None:
    """Make `name` a value of `train.params.algo.name`."""
    if name in AGENT_CLASSES:
        raise ValueError(f"The name {name!r} is registered for {AGENT_CLASSES[name].__name__}.")
    AGENT_CLASSES[name] = agent_class


def get_agent_class(name: str) -> type[BaseAgent]:
    if name not in AGENT_CLASSES:
        raise build_unknown_value_error("train.params.algo.name", name, AGENT_CLASSES)
    return AGENT_CLASSES[name]


def build_network(params: Mapping[str, Any], num_observations: int, num_actions: int) -> Any:
    """Build the network of the agent that `params` names, with new weights, on the CPU."""
    agent_class = get_agent_class(params["algo"]["name"])
    return agent_class.build_network(params, num_observations, num_actions)
