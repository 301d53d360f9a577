"""The subclasses of rl-games' A2CAgent: the training loop, checkpoints, player and registry."""
