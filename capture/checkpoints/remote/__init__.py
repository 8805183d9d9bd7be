"""Reads checkpoints where they lie: on S3, or in the revisions of a Hugging Face repository."""
