"""Which run to keep."""
