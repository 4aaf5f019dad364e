"""SVD, PCA, kernel PCA and least squares."""
