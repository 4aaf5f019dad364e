"""Input checks, and the walk over chunks of data on threads, a GPU or a cluster."""
