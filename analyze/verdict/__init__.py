"""Which checkpoint to keep, and how far to trust that."""
