"""Kernels in Triton and torch."""
