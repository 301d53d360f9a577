"""The base class of the stand-in's tasks.

Observations identify their transition: [episode number, step number, target, ...].
The reward is highest when the first action equals the target.
"""

import random
import sys

import isaacgym
import numpy as np
import torch
from gymnasium.spaces import Box


class VecTask:
    num_obs = 5
    num_acts = 2
    num_states = 0
    resets_before_physics = False
    failure_rate = 0.05

    def __init__(self, cfg, rl_device, sim_device, graphics_device_id, headless, **render_options):
        self.cfg = cfg
        self.rl_device = rl_device
        self.headless = headless
        self.render_options = render_options
        self.device = sim_device if cfg["sim"]["use_gpu_pipeline"] else "cpu"
        self.num_envs = cfg["env"]["numEnvs"]
        self.max_episode_length = cfg["env"]["episodeLength"]
        if not isaacgym.create_simulator(self.num_envs):
            print("*** Failed to create sim")
            sys.exit()
        self.observation_space = Box(-np.inf, np.inf, (self.num_obs,))
        self.action_space = Box(-1.0, 1.0, (self.num_acts,))
        self.random_draws = [random.random(), np.random.rand(), torch.rand(()).item()]

        self.obs_buf = torch.zeros(self.num_envs, self.num_obs)
        self.rew_buf = torch.zeros(self.num_envs)
        self.reset_buf = torch.ones(self.num_envs, dtype=torch.int64)
        self.progress_buf = torch.zeros(self.num_envs, dtype=torch.int64)
        self.episode_number = torch.zeros(self.num_envs)
        self.target = torch.zeros(self.num_envs)
        self.obs_dict = {}
        self.extras = {}
        self.total_train_env_frames = 0

    def reset(self):
        """Return the current observations. As in the original, no environment is reset."""
        self.obs_dict["obs"] = self.obs_buf.clone()
        if self.num_states:
            self.obs_dict["states"] = torch.zeros(self.num_envs, self.num_states)
        return self.obs_dict

    def step(self, actions):
        self.actions = actions
        mask = self.reset_buf != 0
        if self.resets_before_physics:
            self.reset_idx(mask)
        self.progress_buf += 1
        if not self.resets_before_physics:
            self.reset_idx(mask)

        self.error = (actions[:, 0] - self.target).abs()
        self.rew_buf[:] = self.compute_reward()
        self.target.uniform_(-1, 1)
        self.obs_buf[:, :3] = torch.stack((self.episode_number, self.progress_buf, self.target), 1)
        at_limit = self.progress_buf >= self.max_episode_length - 1
        self.reset_buf[:] = at_limit | (torch.rand(self.num_envs) < self.failure_rate)
        self.extras["time_outs"] = at_limit
        return self.reset(), self.rew_buf, self.reset_buf, self.extras

    def reset_idx(self, mask):
        self.progress_buf[mask] = 0
        self.episode_number[mask] += 1

    def compute_reward(self):
        return 1 - self.error

    def set_train_info(self, env_frames, *args, **kwargs):
        self.total_train_env_frames = env_frames

    def get_env_state(self):
        return None

    def set_env_state(self, env_state):
        pass
