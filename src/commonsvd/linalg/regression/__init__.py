"""`lstsq` as regression: weights, penalties, stacks, and the statistics of a fit."""
