"""Lag analysis: how the joint distribution of two samples changes with their lag."""
