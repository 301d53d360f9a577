"""A task in a package of its own, as docs/own-task.md describes."""
