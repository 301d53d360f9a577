"""The adapter for the tasks of isaacgymenvs 1.5.1, which run on Isaac Gym."""
