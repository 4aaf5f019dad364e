"""The wording of `Basis.route`, which tells how a basis was found."""

REDONE_IN_DOUBLE = "redone in float64"  # float32 was tried, and proved too coarse
IN_DOUBLE = "in float64"  # float32 data was widened from the start


def describe_route(
    method: str, precision: str | None = None, compiled: bool | None = None
) -> str:
    """The method, then the precision if it is not the data's, then the kernels."""
    parts = [method]
    if precision is not None:
        parts.append(precision)
    if compiled is not None:
        parts.append("compiled" if compiled else "not compiled")
    return ", ".join(parts)
