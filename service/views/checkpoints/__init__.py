"""Views of what a run is, and of which checkpoint to keep."""
