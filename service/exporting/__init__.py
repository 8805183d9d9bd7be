"""A run's samples and curves, in the forms that other tools read."""
