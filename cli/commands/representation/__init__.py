"""Study the representation."""
