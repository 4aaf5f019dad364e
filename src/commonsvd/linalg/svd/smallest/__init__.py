"""The smallest singular triplets, by a preconditioned iteration on AᴴA."""
