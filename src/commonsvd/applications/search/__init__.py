"""Search and clustering of texts and images, on one index."""
