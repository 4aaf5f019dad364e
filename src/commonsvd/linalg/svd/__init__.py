"""The SVD: whole, truncated and of stacks."""
