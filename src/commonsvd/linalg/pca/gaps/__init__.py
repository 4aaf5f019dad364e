"""PCA of rows with gaps, by expectation-maximisation."""
