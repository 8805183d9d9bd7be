"""Choose a checkpoint or a run."""
