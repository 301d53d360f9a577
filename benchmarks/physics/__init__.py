"""Measures the finger drives and contacts of the manipulation tasks."""
