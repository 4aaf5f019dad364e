"""The names of rows, columns and matrices."""
