"""Resolves arguments into a run, builds its environment and agent, and trains or evaluates."""
