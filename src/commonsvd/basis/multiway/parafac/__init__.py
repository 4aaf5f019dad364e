"""PARAFAC: an array as a sum of outer products."""
