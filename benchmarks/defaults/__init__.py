"""Compares the defaults with their alternatives, where the papers and their code differ."""
