"""PCA of a table as it is: weights, gaps, the count, rotation and monitoring."""
