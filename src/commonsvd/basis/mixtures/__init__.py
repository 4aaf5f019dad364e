"""Mixtures of bases."""
