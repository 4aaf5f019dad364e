"""Sets that are held as a list: sparse matrices, and tables of different sizes."""
