"""From the Python source of a kernel to machine code, to a cache, and back."""
