"""Counts and compiles the CUDA kernels of an optimizer step, without a GPU."""
