"""Adapters for Gymnasium and EnvPool tasks with continuous actions."""
