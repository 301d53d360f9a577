"""CAPO (arXiv 2603.12596): K experts train on one batch, and their consensus is the next policy.

Shapes use K for the experts, P for the parameters, R for the batch and B for the minibatch.
"""
