"""Data that can be walked in chunks."""
