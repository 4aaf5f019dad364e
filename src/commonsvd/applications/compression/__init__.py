"""Compression of arrays under a bound on the error."""
