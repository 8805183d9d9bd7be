"""Turns archived checkpoints into a run."""
