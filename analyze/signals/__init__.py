"""The built-in metrics. Importing a module registers its functions, in the order that tables show them."""

from . import units, diversity  # noqa: F401, I001
