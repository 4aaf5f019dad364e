"""The compiled loops of the array compressor."""
