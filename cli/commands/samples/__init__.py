"""Find the samples at fault."""
