"""Kernels written in explicit vectors."""
