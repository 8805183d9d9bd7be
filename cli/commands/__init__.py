"""A folder for each job, and a module for each command. Its `command` function imports any heavy code itself."""

# In the order of `penult --help`.
FOLDERS = ("runs", "checkpoints", "samples", "representation", "publishing", "examples")
