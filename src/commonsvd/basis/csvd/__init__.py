"""The common SVD."""
