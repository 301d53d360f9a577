"""A user's rl-games project, with an environment that behaves like Isaac Lab's wrapper."""

import copy

import torch
import yaml
from gymnasium.spaces import Box
from rl_games.common import env_configurations, vecenv
from rl_games.torch_runner import Runner

import ensemble_rl

PROJECT_YAML = """
params:
  seed: 42
  env: {clip_observations: 5.0}
  algo: {name: a2c_continuous}
  model: {name: continuous_a2c_logstd}
  network:
    name: actor_critic
    separate: False
    space:
      continuous:
        mu_activation: None
        sigma_activation: None
        mu_init: {name: default}
        sigma_init: {name: const_initializer, val: -0.5}
        fixed_sigma: True
    mlp:
      units: [32]
      activation: elu
      d2rl: False
      initializer: {name: default}
      regularizer: {name: None}
  load_checkpoint: False
  config:
    name: reach
    env_name: reach
    device: cpu
    device_name: cpu
    multi_gpu: False
    ppo: True
    mixed_precision: False
    torch_compile: False
    normalize_input: True
    normalize_value: True
    num_actors: 48
    reward_shaper: {scale_value: 0.5}
    normalize_advantage: True
    gamma: 0.5
    tau: 0.95
    learning_rate: 5e-3
    lr_schedule: adaptive
    kl_threshold: 0.016
    score_to_win: 20000
    max_epochs: 2
    save_best_after: 1
    grad_norm: 1.0
    entropy_coef: 0.0
    truncate_grads: True
    e_clip: 0.2
    horizon_length: 8
    minibatch_size: 128
    mini_epochs: 4
    critic_coef: 2
    clip_value: False
    seq_length: 4
    bounds_loss_coef: 0.0001
    print_stats: False
    full_experiment_name: run
    player: {use_vecenv: True, games_num: 8}
"""
CENTRAL_VALUE_CONFIG = {
    "minibatch_size": 64,
    "mini_epochs": 3,
    "learning_rate": "1e-2",
    "lr_schedule": "adaptive",
    "kl_threshold": 0.016,
    "clip_value": False,
    "normalize_input": True,
    "network": {
        "name": "actor_critic",
        "central_value": True,
        "mlp": {"units": [16], "activation": "elu", "initializer": {"name": "default"}},
    },
}


class ReachEnv(vecenv.IVecEnv):
    """The action in [0, 4] should equal a target in [1, 3]. Only `states` predicts the bonus."""

    def __init__(self, name, num_actors, bonus=0.0, has_states=True, **options):
        # As in Isaac Lab, every step returns the same buffers.
        self.targets = torch.zeros(num_actors, 1)
        self.states = torch.zeros(num_actors, 1)
        self.bonus = bonus
        self.has_states = has_states
        self.step_count = 0

    def get_env_info(self):
        box = Box(-9.0, 9.0, (1,))
        states = {"state_space": box} if self.has_states else {}
        return {"observation_space": box, "action_space": Box(0.0, 4.0, (1,)), **states}

    def reset(self):
        self.targets.uniform_(1, 3)
        self.states.normal_()
        return {"obs": self.targets, "states": self.states} if self.has_states else self.targets

    def step(self, actions):
        assert actions.min() >= 0 and actions.max() <= 4
        self.step_count += 1
        rewards = (self.bonus * self.states - (actions - self.targets).abs())[:, 0]
        dones = (torch.arange(len(rewards)) + self.step_count) % 4 == 0
        info = {"time_outs": dones, "episode": {"steps": self.step_count}}
        return self.reset(), rewards, dones, info


vecenv.register("Reach", ReachEnv)
env_configurations.register("reach", {"vecenv_type": "Reach"})


def create_runner(agent, overrides=(), observer=None, text=PROJECT_YAML):
    """Return a Runner that has loaded `text`, with `overrides` for dotted keys under `params`."""
    settings = yaml.safe_load(text)
    for key, value in {"algo.name": agent, **dict(overrides)}.items():
        *path, name = key.split(".")
        section = settings["params"]
        for part in path:
            section = section.setdefault(part, {})
        section[name] = copy.deepcopy(value)
    runner = Runner(observer)
    ensemble_rl.register(runner)
    runner.load(settings)
    return runner


def create_agent(runner):
    return runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
