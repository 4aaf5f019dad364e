"""Matrices as operators, and the dense steps that all methods share."""
