"""The routes of `lstsq` and `pinv`. `linalg.least_squares` chooses among them."""
