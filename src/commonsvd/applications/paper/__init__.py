"""The three experiments of the paper that introduced the common SVD (Duda, arXiv:2204.08242)."""
