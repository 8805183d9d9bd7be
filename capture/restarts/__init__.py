"""Keeps a run to one training, across restarts and reruns."""
