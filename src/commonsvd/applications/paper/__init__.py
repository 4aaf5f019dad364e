"""The three experiments of the paper on the common SVD (Duda, arXiv:2204.08242)."""
