"""The studies' data sets, and their files."""
