"""A basis, its options, and the sums over a set from which bases are made."""
