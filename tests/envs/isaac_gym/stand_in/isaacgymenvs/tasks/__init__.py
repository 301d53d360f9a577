import hydra
import torch

from isaacgymenvs.tasks.base import VecTask


class ShadowHand(VecTask):
    resets_before_physics = True

    def __init__(self, cfg, *args, **kwargs):
        super().__init__(cfg, *args, **kwargs)
        self.success_tolerance = cfg["env"]["successTolerance"]
        self.successes = torch.zeros(self.num_envs)
        self.last_successes = torch.zeros(self.num_envs)

    def reset_idx(self, mask):
        super().reset_idx(mask)
        self.last_successes[mask] = self.successes[mask]
        self.successes[mask] = 0

    def compute_reward(self):
        self.successes += self.error < 4 * self.success_tolerance
        self.update_extras()
        return super().compute_reward()

    def update_extras(self):
        self.extras["consecutive_successes"] = self.last_successes.mean()


class AllegroKukaBase(ShadowHand):
    num_states = 5

    def __init__(self, cfg, rl_device, sim_device, *args, **kwargs):
        self.device_id = int(sim_device.split(":")[1])
        super().__init__(cfg, rl_device, sim_device, *args, **kwargs)
        self.control_steps = 0
        self.reward_terms = {
            "alive": torch.ones(self.num_envs),
            "error": torch.zeros(self.num_envs),
        }

    def update_extras(self):
        settings = self.cfg["env"]
        self.control_steps += 1
        if self.control_steps % settings["toleranceCurriculumInterval"] == 0:
            reduced_tolerance = self.success_tolerance * settings["toleranceCurriculumIncrement"]
            self.success_tolerance = max(reduced_tolerance, settings["targetSuccessTolerance"])
        self.reward_terms["error"][:] = -self.error
        self.extras.update(
            successes=self.last_successes.mean(),
            true_objective=self.successes,
            true_objective_max=self.successes.max(),
            episode_cumulative=self.reward_terms,
            scalars={"success_tolerance": self.success_tolerance},
        )

    def get_env_state(self):
        return {"success_tolerance": self.success_tolerance}

    def set_env_state(self, env_state):
        if env_state is not None:
            self.success_tolerance = env_state["success_tolerance"]
            print("Loaded the tolerance")


def create_allegro_kuka(cfg, *args, **kwargs):
    """Create an instance of the subtask's class, as the original's factory function does."""
    name = cfg["name"] + cfg["env"]["subtask"].title()
    return type(name, (AllegroKukaBase,), {})(cfg, *args, **kwargs)


class FactoryTaskGears(VecTask):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.ppo_config = hydra.compose(config_name="train/AntPPO.yaml")


class Dextreme(VecTask):
    """Observes a dictionary. Its PPO file lists the keys that the policy receives."""

    def reset(self):
        counters, target, privileged = self.obs_buf.split((2, 1, 2), 1)
        self.obs_dict.update(target=target, privileged=privileged, clock=counters)
        return self.obs_dict


isaacgym_task_map = {
    **dict.fromkeys(("AllegroKuka", "AllegroKukaTwoArms"), create_allegro_kuka),
    **dict.fromkeys(("ShadowHand", "AllegroHand"), ShadowHand),
    **dict.fromkeys(("Ant", "Anymal", "Humanoid"), VecTask),
    "FrankaCubeStack": type("FrankaCubeStack", (VecTask,), {}),
    "FactoryTaskGears": FactoryTaskGears,
    "AllegroHandManualDR": Dextreme,
}
