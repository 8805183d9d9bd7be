"""Reads the data that a replay is given."""
