"""What the applications' plain models share.

The commands use these models, since importing scikit-learn takes longer than a search
or a recommendation. Each has a public subclass in `commonsvd.estimators`.
"""

import inspect
from typing import Any, ClassVar


class ApplicationModel:
    """A model that `fit` fills and that a file can hold."""

    # The attributes that `fit` sets. The first one marks a fitted model.
    _stored: ClassVar[tuple[str, ...]]
    # Parameters that only `fit` reads, so that a file may leave out their values.
    _fit_only: ClassVar[tuple[str, ...]] = ("random_state",)


def is_fitted(model: ApplicationModel) -> bool:
    return model._stored[0] in vars(model)


def check_is_fitted(model: ApplicationModel) -> None:
    """Raise scikit-learn's NotFittedError, which is imported only to be raised."""
    if is_fitted(model):
        return
    from sklearn.exceptions import NotFittedError

    raise NotFittedError(f"this {type(model).__name__} is not fitted: call fit first")


def parameter_names(kind: type) -> list[str]:
    """The names of the constructor's arguments, sorted as scikit-learn sorts them."""
    return sorted(inspect.signature(kind).parameters)


def parameters_of(model: Any) -> dict[str, Any]:
    """The constructor's arguments of a plain model or an estimator, by name."""
    return {name: getattr(model, name) for name in parameter_names(type(model))}
