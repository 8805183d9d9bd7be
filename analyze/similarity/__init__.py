"""CKA between steps, layers and runs."""
