"""The codec's compiled loops."""
