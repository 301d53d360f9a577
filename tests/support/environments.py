"""Environments, built as the command builds them."""

from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.runner.run_spec import resolve_run_spec


def build_spec_and_env(*overrides):
    spec = resolve_run_spec(overrides)
    create_env = create_env_factory(to_dict(spec.config), spec.hardware)
    return spec, create_env(spec.num_envs, spec.seed)
