"""One module a method. Each is found automatically, and imports SciPy or Numba only when it runs."""
