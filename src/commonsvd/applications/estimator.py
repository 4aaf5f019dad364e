"""scikit-learn's estimator protocol without its import, which takes longer than a search or a recommendation."""

import inspect
from typing import Any, Self

from commonsvd.errors import InputError


class Estimator:
    """Works with `clone`, pipelines and parameter searches. `_stored` names what `fit` sets."""

    _stored: tuple[str, ...]
    _fit_only = ("random_state",)

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(inspect.signature(cls).parameters)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in self._get_param_names()}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        if unknown := params.keys() - (names := self._get_param_names()):
            raise InputError(
                f"{type(self).__name__} has no parameter {min(unknown)!r}: use {', '.join(names)}"
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        given = {name: repr(value) for name, value in self.get_params().items()}
        usual = inspect.signature(type(self)).parameters
        changed = (
            f"{name}={text}"
            for name, text in given.items()
            if text != repr(usual[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.base import BaseEstimator

        return BaseEstimator().__sklearn_tags__()


def check_is_fitted(model: Estimator) -> None:
    if model._stored[0] not in vars(model):
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(
            f"this {type(model).__name__} is not fitted: call fit first"
        )
