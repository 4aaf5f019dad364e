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
    """The one array that has the key and can have a wanted number of axes.

    Returns its name, and a note on the others.
    """
    numeric = {
        name: variable for name, variable in variables.items() if variable.is_numeric
    }
    if not numeric:
        kinds = listing([str(variable.dtype) for variable in variables.values()])
        raise InputError(
            f"{path} holds no array of numbers (found {kinds or 'nothing'}): "
            "save a plain numeric array"
        )
    within = numeric
    if key is not None and "" not in numeric:
        within = _under(key, numeric)
    fitting = _fitting(within, key, wanted)
    _refuse_faulty(fitting, numeric)
    if len(fitting) != 1:
        if fitting:
            cause = "several arrays"
        elif within:
            cause = "no array that fits"
        else:
            cause = f"no array named {key!r}"
        by_role = sorted(numeric, key=lambda name: -numeric[name].role)
        choices = _choices(fitting or by_role, numeric)
        raise InputError(
            f"{path} holds {cause}: choose one with {option('key')}: {choices}"
        )
    (chosen,) = fitting
    data = [name for name in within if within[name].role > Role.AUXILIARY]
    others = [name for name in data if name != chosen]
    if not others:
        return chosen, []
    return chosen, [f"read {chosen} (not {listing(others, 6)})"]


def _fitting(
    variables: dict[str, Variable], key: str | None, wanted: set[int]
) -> list[str]:
    """Those of the highest role; of several, those of a wanted or the highest rank."""
    role = max((variable.role for variable in variables.values()), default=None)
    names = [name for name, variable in variables.items() if variable.role == role]
    if len(names) < 2 or (key is None and role == Role.AUXILIARY):
        return names
    ranks = wanted or {max(rank(variables[name].shape) for name in names)}
    return [name for name in names if _fits(variables[name], ranks)]


def _refuse_faulty(names: list[str], variables: dict[str, Variable]) -> None:
    """An array that cannot be read may be the one that was meant."""
    sound = [name for name in names if not variables[name].fault]
    for name in names:
        fault = variables[name].fault
        if not fault:
            continue
        if sound:
            fault += f", or choose with {option('key')}: {_choices(sound, variables)}"
        raise InputError(fault)


def _under(key: str, variables: dict[str, Variable]) -> dict[str, Variable]:
    """The array with this name, or those in the struct or group.

    A dot serves for a slash.
    """
    dotted = {name: name.replace("/", ".") for name in variables}
    wanted = key.strip("/").replace("/", ".")
    names = [name for name in variables if dotted[name] == wanted]
    if not names:
        names = [name for name in variables if dotted[name].startswith(f"{wanted}.")]
    return {name: variables[name] for name in names}


def _fits(variable: Variable, ranks: set[int]) -> bool:
    merged = bool(variable.nesting) and 2 <= max(ranks) < len(variable.shape)
    unknown = bool(variable.fault) and not variable.shape
    return rank(variable.shape) in ranks or merged or unknown


def _choices(names: list[str], variables: dict[str, Variable]) -> str:
    described = []
    for name in names:
        variable = variables[name]
        shape = "unreadable" if variable.fault else dimensions(variable.shape)
        described.append(f"{name} ({shape})")
    return listing(described, 30)


def set_axis(
    title: str, variable: Variable, axis: int | None, notes: list[str]
) -> int | None:
    """The axis to put first, if any.

    Where the format has no custom, two equal sides are taken for the matrices.
    """
    shape = variable.shape
    ndim = len(shape)
    if axis is not None:
        name = f"{option('axis')} for {title}"
        return check_count(axis, name, least=-ndim, most=ndim - 1) % ndim
    if ndim != 3:
        return None
    square_first = shape[0] == shape[1] != shape[2]
    square_last = shape[0] != shape[1] == shape[2]
    if variable.set_axis is None and square_first:
        notes.append(
            f"the last axis of {dimensions(shape)} counts the matrices: "
            f"pass {option('axis', 0)} if the first does"
        )
        return 2
    if variable.set_axis is None and not square_last:
        raise InputError(
            f"{title} is {dimensions(shape)}: pass {option('axis', 0)} "
            f"for {shape[0]} matrices of {dimensions(shape[1:])}, "
            f"or {option('axis', -1)} for {shape[2]} matrices of "
            f"{dimensions(shape[:2])}"
        )
    if square_first and shape[2] > shape[0]:
        notes.append(
            f"the first axis of {dimensions(shape)} counts the matrices: "
            f"pass {option('axis', -1)} if the last does"
        )
    return 0
