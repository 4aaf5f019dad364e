"""The methods of `PCA` that tell unusual rows from normal ones."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from commonsvd.engine.labels.matching import first_axis
from commonsvd.engine.sources.source import Source
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.tables import monitoring
from commonsvd.linalg.pca.tables.limits import Limits, limits
from commonsvd.linalg.pca.tables.monitoring import Contributions, Monitoring
from commonsvd.types import Data


class MonitoringMixin:
    """Hotelling's T² and Q."""

    if TYPE_CHECKING:

        @property
        def principal_(self) -> Principal: ...
        def _complete_source(self, X: Any) -> Source: ...

    def monitor(
        self, X: Data, rate: float = 0.01, *, fitted: bool = False
    ) -> Monitoring:
        """Hotelling's T² and Q of each row, with their limits.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            As for `transform`.
        rate, fitted
            As for `limits`.

        Returns
        -------
        Monitoring
            With `t2`, `q`, `t2_limit`, `q_limit` and `alarms`.

        Examples
        --------
        >>> import numpy as np, commonsvd as cs
        >>> X = np.random.default_rng(0).normal(size=(500, 3)) * [5, 1, 1]
        >>> cs.PCA(1).fit(X).monitor([[4, 1, 0], [40, 0, 0], [0, 9, 0]]).alarms
        array([False,  True,  True])
        """
        found = monitoring.monitor(
            self._monitored(), self._complete_source(X), rate, fitted
        )
        return replace(found, row_labels=first_axis(X))

    def limits(self, rate: float = 0.01, *, fitted: bool = False) -> Limits:
        """The T² and the Q that normal rows exceed at this rate.

        Parameters
        ----------
        rate : float, default 0.01
            The share of false alarms from each of the two.
        fitted : bool, default False
            Give the limits for the rows that were fitted, and not for new ones.

        Returns
        -------
        t2, q : float

        Raises
        ------
        InputError
            If the fitted rows are not at least four more than the components.
        """
        return limits(self._monitored(), rate, fitted)

    def contributions(self, X: Data) -> Contributions:
        """Each column's part in each row's T² and Q.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            As for `transform`.

        Returns
        -------
        t2, q : ndarray of shape (n_samples, n_features)
            No part is negative, and a row adds up to its statistic. The columns are in
            the fitted order.
        """
        return monitoring.contributions(self._monitored(), self._complete_source(X))

    def _monitored(self) -> Principal:
        found = self.principal_
        found.require_real("Monitoring")
        return found
