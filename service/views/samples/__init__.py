"""Views of single samples."""
