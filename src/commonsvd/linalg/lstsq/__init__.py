"""The routes of `lstsq` and `pinv`. `least_squares` chooses among them."""
