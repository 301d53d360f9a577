"""The files of a run: its directory, checkpoints, their migrations, and its history."""
