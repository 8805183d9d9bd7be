"""Metrics by step, from one pass over the activations."""
