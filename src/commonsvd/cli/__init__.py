"""The command line: parses, calls and prints.

Numeric libraries are imported inside the commands, so that each starts with only what
it needs and --help needs none.
"""
