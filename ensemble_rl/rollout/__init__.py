"""Experience collection, and its conversion into training sequences.

Shapes use H for the horizon, N for the environments, L for the sequence length and S for the
sequences. A row is one step of one environment; its flat index is step * N + environment.
"""
