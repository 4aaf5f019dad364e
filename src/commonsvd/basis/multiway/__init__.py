"""Arrays of any order: a basis for each axis, or sums of outer products."""
