"""Kernel PCA: kernel functions, the exact and the landmark routes, and pre-images."""
