"""The actor-critic networks, and their layers, kernels and normalizers."""
