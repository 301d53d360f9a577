"""A fixed hand rotates a cube to one orientation after another."""
