"""Inner loops: the only code that knows the hardware."""
