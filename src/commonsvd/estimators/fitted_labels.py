"""The labels that an estimator was fitted with: those of a table's columns, or of a set's rows and columns."""

from typing import Any

import numpy as np

from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.matching import Expected, matched

FITTED = "the fitted data"


def fitted_labels(model: Any) -> Axes:
    """scikit-learn's `feature_names_in_` has the last word, since users may set it and older files have only that."""
    axes = vars(model).get("axis_labels_", ())
    names = vars(model).get("feature_names_in_")
    if names is None or (
        len(axes) == 1 and axes[0] is not None and np.array_equal(axes[0].values, names)
    ):
        return axes
    return (Labels(names),)


def remember_labels(model: Any, axes: Axes, *, reset: bool) -> None:
    """Keep these labels; without `reset`, only if no earlier batch had any."""
    if not reset and any(fitted_labels(model)):
        return
    for name in ("axis_labels_", "feature_names_in_"):
        vars(model).pop(name, None)
    if not any(axes):
        return
    model.axis_labels_ = tuple(labels and labels.frozen() for labels in axes)
    columns = model.axis_labels_[0]
    if (
        len(axes) == 1
        and columns.counted_from is None
        and all(isinstance(name, str) for name in columns)
    ):
        model.feature_names_in_ = columns.values.astype(object, copy=False)


def in_output_order(scores: Any, model: Any) -> Any:
    """A frame with the names of the model's outputs, in their order. Users' own names for scores go by position."""
    given = labels_of(scores)
    if (
        len(given) != 2
        or not given[1]
        or set(given[1]).isdisjoint(names := model.get_feature_names_out())
    ):
        return scores
    return matched(scores, "X", Expected((Labels(names),), "the output of transform"))
