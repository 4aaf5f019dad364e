"""Finding and reading tables."""
