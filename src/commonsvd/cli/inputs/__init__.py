"""Readers that only the commands use."""
