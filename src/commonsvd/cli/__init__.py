"""The command line: parses, calls and prints. Numeric libraries are imported inside the commands."""
