"""What the estimators over the applications' plain models share."""

from typing import Any, Self

from sklearn.base import BaseEstimator

from commonsvd.applications.estimator import ApplicationModel, is_fitted
from commonsvd.errors import InputError


class ApplicationEstimator(ApplicationModel, BaseEstimator):
    """The last base of a public class, after its plain model and any mixins."""

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments.

        Parameters
        ----------
        **params
            New values, by name.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a name is not that of a parameter.
        """
        names = self.get_params(deep=False)
        unknown = params.keys() - names
        if unknown:
            raise InputError(
                f"{type(self).__name__} has no parameter {min(unknown)!r}: "
                f"use {', '.join(names)}"
            )
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return is_fitted(self)
