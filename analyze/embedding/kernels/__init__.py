"""The methods' compiled loops, apart so that listing the methods does not import numba."""
