"""Thin scikit-learn classes over the functions."""
