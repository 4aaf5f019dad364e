"""Common bases for sets of matrices."""
