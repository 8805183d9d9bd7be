"""See it at work."""
