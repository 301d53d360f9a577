"""A Unitree A1 follows waypoints over hurdles, steps, gaps and tilted stones."""
