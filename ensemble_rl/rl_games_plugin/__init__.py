"""`ensemble_rl.register`: runs the agents in other rl-games projects, from their YAML files."""
