"""The commands on one matrix or table: `svd`, `pca`, `kpca` and `lstsq`."""
