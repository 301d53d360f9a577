"""A stand-in for isaacgymenvs 1.5.1, with its interface and its quirks but no physics."""

from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

# Each raises ValueError if the name is already registered.
for name, resolver in {
    "eq": lambda left, right: left.lower() == right.lower(),
    "contains": lambda part, whole: part.lower() in whole.lower(),
    "if": lambda condition, chosen, otherwise: chosen if condition else otherwise,
    "resolve_default": lambda default, value: default if value == "" else value,
}.items():
    OmegaConf.register_new_resolver(name, resolver)


def make(
    seed,
    task,
    num_envs,
    sim_device,
    rl_device,
    graphics_device_id=-1,
    headless=False,
    multi_gpu=False,
    virtual_screen_capture=False,
    force_render=True,
    cfg=None,
):
    """Create a task. `seed` is ignored, and so are `task` and `num_envs` if `cfg` is passed."""
    from isaacgymenvs.tasks import isaacgym_task_map

    if cfg is None:
        if HydraConfig.initialized():
            task = HydraConfig.get().runtime.choices["task"]
            GlobalHydra.instance().clear()
        with initialize_config_dir(str(Path(__file__).with_name("cfg")), version_base="1.1"):
            cfg = compose("config", [f"task={task}", f"num_envs={num_envs}"])
    settings = OmegaConf.to_container(cfg.task, resolve=True)
    return isaacgym_task_map[settings["name"]](
        cfg=settings,
        rl_device=rl_device,
        sim_device=sim_device,
        graphics_device_id=graphics_device_id,
        headless=headless,
        virtual_screen_capture=virtual_screen_capture,
        force_render=force_render,
    )
