"""One module a command, in a folder for each job. Each has a `command` function, and imports heavy code only inside it."""

# In the order of `penult --help`.
FOLDERS = ("runs", "checkpoints", "samples", "representation", "publishing", "examples")
