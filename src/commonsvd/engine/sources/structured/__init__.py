"""Sets whose matrices are sparse or factored, and are used without being formed."""
