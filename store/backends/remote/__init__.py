"""Runs on S3 and, for reading, on web servers."""
