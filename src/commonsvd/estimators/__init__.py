"""Thin scikit-learn classes over the functions and the applications' plain models."""
