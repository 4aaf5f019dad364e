"""The labels that an estimator was fitted with.

They are those of a table's columns, or of the rows and columns of a set's matrices.
"""

from typing import Any

import numpy as np

from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.matching import Expected, matched
from commonsvd.errors import InputError

FITTED = "the fitted data"


def fitted_labels(model: Any) -> Axes:
    """The remembered labels of each axis.

    scikit-learn's `feature_names_in_` has the last word, since users may set it and
    older files have only that.
    """
    axes = vars(model).get("axis_labels_", ())
    names = vars(model).get("feature_names_in_")
    if names is None:
        return axes
    has_columns = len(axes) == 1 and axes[0] is not None
    if has_columns and np.array_equal(axes[0].values, names):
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
    model.axis_labels_ = tuple(labels.frozen() if labels else labels for labels in axes)
    columns = model.axis_labels_[0]
    if len(axes) == 1 and _are_feature_names(columns):
        model.feature_names_in_ = columns.values.astype(object, copy=False)


def _are_feature_names(columns: Labels) -> bool:
    """scikit-learn takes only strings for names."""
    if columns.counted_from is not None:
        return False
    return all(isinstance(name, str) for name in columns)


def in_output_order(scores: Any, model: Any) -> Any:
    """A frame with the names of the model's outputs, put in their order.

    Users' own names for scores go by position.
    """
    given = labels_of(scores)
    if len(given) != 2 or not given[1]:
        return scores
    names = model.get_feature_names_out()
    if set(given[1]).isdisjoint(names):
        return scores
    return matched(scores, "X", Expected((Labels(names),), "the output of transform"))


def check_input_features(model: Any, input_features: Any) -> None:
    """Refuse names that are not those of the fitted table, in scikit-learn's words."""
    if input_features is None:
        return
    names = vars(model).get("feature_names_in_")
    if names is not None and not np.array_equal(names, input_features):
        raise InputError("input_features is not equal to feature_names_in_")
    count = vars(model).get("n_features_in_")
    if count is not None and len(input_features) != count:
        raise InputError(
            f"input_features should have length equal to number of features "
            f"({count}), got {len(input_features)}"
        )
