"""Which of a file's arrays is meant, and which of its axes counts the matrices."""

from pathlib import Path

from commonsvd.engine.checks import check_count
from commonsvd.errors import InputError
from commonsvd.io.containers.variables import Role, Variable
from commonsvd.io.files.loaded import dimensions, listing
from commonsvd.io.files.wording import option


def rank(shape: tuple[int, ...]) -> int:
    """MATLAB has no vectors or scalars, only thin matrices."""
    return len(shape) if len(shape) > 2 else sum(side > 1 for side in shape)


def choose(
    path: Path, variables: dict[str, Variable], key: str | None, wanted: set[int]
) -> tuple[str, list[str]]:
    """The name of the one array that has the key and can have a wanted number of axes, and a note on the others."""
    numeric = {name: v for name, v in variables.items() if v.dtype.kind in "biufc"}
    if not numeric:
        kinds = (
            listing([str(variable.dtype) for variable in variables.values()])
            or "nothing"
        )
        raise InputError(
            f"{path} holds no array of numbers (found {kinds}): save a plain numeric array"
        )
    within = numeric if key is None or "" in numeric else _under(key, numeric)
    role = max((variable.role for variable in within.values()), default=None)
    fitting = [name for name, variable in within.items() if variable.role == role]
    if len(fitting) > 1 and (key is not None or role != Role.AUXILIARY):
        ranks = wanted or {max(rank(within[name].shape) for name in fitting)}
        fitting = [name for name in fitting if _fits(within[name], ranks)]
    if fault := next(filter(None, (within[name].fault for name in fitting)), None):
        sound = [name for name in fitting if not within[name].fault]
        raise InputError(
            f"{fault}, or choose with {option('key')}: {_choices(sound, numeric)}"
            if sound
            else fault
        )
    if len(fitting) != 1:
        cause = (
            "several arrays"
            if fitting
            else "no array that fits"
            if within
            else f"no array named {key!r}"
        )
        choices = _choices(
            fitting or sorted(numeric, key=lambda name: -numeric[name].role), numeric
        )
        raise InputError(
            f"{path} holds {cause}: choose one with {option('key')}: {choices}"
        )
    others = [
        name
        for name, variable in within.items()
        if name != fitting[0] and variable.role > Role.AUXILIARY
    ]
    return fitting[0], [
        f"read {fitting[0]} (not {listing(others, 6)})"
    ] if others else []


def _under(key: str, variables: dict[str, Variable]) -> dict[str, Variable]:
    """The array with this name, or those in the struct or group. A dot serves for a slash."""
    dotted = {name: name.replace("/", ".") for name in variables}
    wanted = key.strip("/").replace("/", ".")
    exact = [name for name in variables if dotted[name] == wanted]
    return {
        name: variables[name]
        for name in exact or variables
        if f"{dotted[name]}.".startswith(f"{wanted}.")
    }


def _fits(variable: Variable, ranks: set[int]) -> bool:
    merged = bool(variable.nesting) and 2 <= max(ranks) < len(variable.shape)
    unknown = bool(variable.fault) and not variable.shape
    return rank(variable.shape) in ranks or merged or unknown


def _choices(names: list[str], variables: dict[str, Variable]) -> str:
    shapes = [
        "unreadable" if variables[name].fault else dimensions(variables[name].shape)
        for name in names
    ]
    return listing(
        [f"{name} ({shape})" for name, shape in zip(names, shapes, strict=True)], 30
    )


def set_axis(
    title: str, variable: Variable, axis: int | None, notes: list[str]
) -> int | None:
    """The axis to put first, if any."""
    shape = variable.shape
    if axis is not None:
        return check_count(
            axis,
            f"{option('axis')} for {title}",
            least=-len(shape),
            most=len(shape) - 1,
        ) % len(shape)
    if len(shape) != 3:
        return None
    square_first = shape[0] == shape[1] != shape[2]
    if variable.set_axis is None and square_first:
        notes.append(
            f"the last axis of {dimensions(shape)} counts the matrices: pass {option('axis', 0)} if the first does"
        )
        return 2
    if variable.set_axis is None and not shape[0] != shape[1] == shape[2]:
        raise InputError(
            f"{title} is {dimensions(shape)}: pass {option('axis', 0)} "
            f"for {shape[0]} matrices of {dimensions(shape[1:])}, "
            f"or {option('axis', -1)} for {shape[2]} matrices of {dimensions(shape[:2])}"
        )
    if square_first and shape[2] > shape[0]:
        notes.append(
            f"the first axis of {dimensions(shape)} counts the matrices: pass {option('axis', -1)} if the last does"
        )
    return 0
