"""What the commands tell of a Tucker or PARAFAC model, and `apply` with a saved one."""

from pathlib import Path
from typing import Any

import commonsvd as cs
from commonsvd.basis.multiway.inputs import has_gaps
from commonsvd.basis.multiway.parafac.fit import ParafacFit
from commonsvd.basis.multiway.tucker.fit import TuckerFit
from commonsvd.cli.multiway.files import component_names, open_stack
from commonsvd.cli.reading import Reading
from commonsvd.cli.report import Report, table_rows
from commonsvd.engine.checks import computed
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.containers import Labelled
from commonsvd.io.described import described_by
from commonsvd.io.output.described_output import check_described_output, write_described
from commonsvd.io.output.figures import write_figure
from commonsvd.kernels.arrays import to_numpy


def describe(fit: TuckerFit | ParafacFit, plot: Path | None) -> Report:
    """The report of a fit, whose loadings are drawn if asked for."""
    if plot:
        write_figure(plot, cs.plot.factors(fit))
    facts: Report = {"shape": fit.shape, "rank": fit.rank, "error": fit.error}
    facts |= {"gaps": fit.gaps or None, "converged": fit.converged}
    if isinstance(fit, TuckerFit):
        return facts | {"modes": fit.modes, "times_fewer_values": fit.ratio}
    table = {
        "component": range(1, fit.rank + 1),
        "weight": to_numpy(fit.weights),
        "cancels": [place in fit.cancelling for place in range(fit.rank)],
    }
    consistency = fit.core_consistency
    return facts | {"core_consistency": consistency, "components": table_rows(table)}


def apply_fit(
    fit: TuckerFit | ParafacFit,
    paths: list[Path],
    output: Path,
    reading: Reading,
    inverse: bool,
    by_position: bool,
) -> Report:
    """Write the core or the scores of new data, or the reverse."""
    check_described_output(output)
    data, source = open_stack(paths, reading, allow_complex=True)
    values: Any = data.values if by_position or inverse else data.labelled()
    if inverse:
        result = fit.inverse_transform(values)
    else:
        result = fit.transform(values, missing="fit" if has_gaps(source) else "error")
    result = to_numpy(computed(result))
    labels = _labels_of_result(fit, data.labelled(), result.ndim, inverse)
    write_described(output, result, described_by(labels))
    return {"output": output, "shape": result.shape, "notes": data.notes or None}


def _labels_of_result(
    fit: TuckerFit | ParafacFit, given: Labelled, ndim: int, inverse: bool
) -> Axes:
    """The axes that the model leaves alone keep the labels that they came with."""
    fitted = fit.labels or (None,) * len(fit.shape)
    own = given.axis_labels or (None,) * len(given.values.shape)
    if isinstance(fit, ParafacFit):
        rest = fitted[1:] if inverse else (Labels(component_names(fit.rank)),)
        return (own[0], *rest)[-ndim:]
    own = (None, *own)[-len(fitted) :]  # one item may come without the first axis
    changed = fitted if inverse else (None,) * len(fitted)
    labels = [(changed if axis in fit.modes else own)[axis] for axis in range(len(own))]
    return tuple(labels[-ndim:])
