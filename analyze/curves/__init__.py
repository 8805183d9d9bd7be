"""Metrics and series alike, as curves over a run's steps."""
