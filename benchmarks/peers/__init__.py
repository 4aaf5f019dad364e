"""What an expert would write without commonsvd, on the same cores.

Nothing here imports commonsvd.
"""
