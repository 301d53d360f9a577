import pytest


@pytest.fixture
def make_epo(make_agent):
    """Return a function that builds 4 followers and a leader. Keywords are keys of `evolution`."""

    def make(
        env, name="EPO", learning_rate=0, fitness_episodes=4, latent_size=32, **evolution_config
    ):
        defaults = {"enabled": True, "warm_up": 0, "interval": 1, "mutation_std": 0}
        return make_agent(
            name,
            env,
            network={"latent_size": latent_size},
            num_policies=5,
            learning_rate=learning_rate,
            mini_epochs=1,
            fitness={"episodes": fitness_episodes},
            evolution={**defaults, **evolution_config},
        )

    return make
