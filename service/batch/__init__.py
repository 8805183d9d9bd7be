"""Analyses every run of an archive, on this machine's cores or on a Dask cluster."""
