"""Scores the policies of a run and replaces the worst: EPO's genetic step, and PBT."""
