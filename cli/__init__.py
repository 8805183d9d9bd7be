"""The `penult` command."""
