"""Image coding, lag analysis, search and completion."""
