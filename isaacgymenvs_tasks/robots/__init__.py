"""MuJoCo models built from primitives."""
