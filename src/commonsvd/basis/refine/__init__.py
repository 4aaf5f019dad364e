"""Direct optimisation of a basis, and joint diagonalisation."""
