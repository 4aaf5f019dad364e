"""The parts of `commonsvd fit`, `apply` and `info`."""
