"""The built-in metrics. Importing a module registers its functions, in the order that tables show them."""

from . import units, diversity, reliance, spectra, collapse, geometry, change  # noqa: F401, I001
