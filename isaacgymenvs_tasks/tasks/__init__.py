"""The tasks: resets, observations, reward terms and terminations, in batched torch code."""
