"""Where a run lies: a Zarr folder or an HDF5 file, on a disk or remote."""
