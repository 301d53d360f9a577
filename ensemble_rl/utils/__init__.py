"""Distributed training, seeding, processes, files and compilation."""
