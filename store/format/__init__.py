"""The run format: the manifest's records, and the chunks that they list."""
