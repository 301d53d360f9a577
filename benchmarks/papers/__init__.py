"""Reproduces the papers' experiments. The results are in docs/papers.md."""
