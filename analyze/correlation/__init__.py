"""Which signals follow a series, and how surely."""
