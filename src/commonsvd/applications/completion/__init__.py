"""Missing values: the gaps of a table, and sparse ratings."""
