"""Files that hold arrays."""
