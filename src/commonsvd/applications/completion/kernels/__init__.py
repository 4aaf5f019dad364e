"""The compiled loops of completion."""
