"""How good a basis is: residuals, outliers and stability."""
