"""Sources from mixed signals, and spatial filters for classes of trials."""
