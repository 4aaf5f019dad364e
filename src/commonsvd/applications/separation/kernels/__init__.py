"""Compiled kernels of source separation."""
