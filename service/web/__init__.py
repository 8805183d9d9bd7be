"""The HTTP service over a folder of runs."""
