"""Copies of a run, and what may leave in one."""
