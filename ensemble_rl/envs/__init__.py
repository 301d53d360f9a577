"""The VecEnv interface and its adapter for each simulator."""
