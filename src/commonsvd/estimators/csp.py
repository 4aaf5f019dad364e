"""Common spatial patterns as a scikit-learn transformer."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from commonsvd.applications.separation.separating import MAX_ITER
from commonsvd.applications.separation.spatial_patterns import (
    holds_covariances,
    output_variances,
    spatial_patterns,
)
from commonsvd.basis.refine.search import Search
from commonsvd.engine.checks import check_count, check_flag, check_positive
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.labels.matching import Expected, aligned
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import FITTED
from commonsvd.kernels.arrays import like, to_numpy
from commonsvd.types import Data, FloatArray, RandomState

_TURNED = 4  # channels for each sample, beyond which the axes are surely swapped


class CSP(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Common spatial patterns: filters whose output's variance tells classes apart.

    The classes' mean covariances are diagonalised together: exactly for two, and by
    Pham's loss for more. `transform` gives features for a classifier.

    Parameters
    ----------
    n_components : int or None, default 4
        How many filters to keep, the most telling first. None keeps all.
    log : bool, default True
        Whether the features are the variances' logarithms.
    shrinkage : float, default 0
        The share, up to 1, by which each class's covariance moves to a multiple of the
        identity. It helps with few trials.
    n_starts, tol, max_iter, random_state
        As for `joint_diagonalize`, with three or more classes.

    Attributes
    ----------
    filters_ : ndarray of shape (n_components, n_channels)
        Each output has variance one over all fitted trials.
    patterns_ : ndarray of shape (n_channels, n_components)
        How each component appears in the channels.
    scores_ : ndarray of shape (n_components,)
        ½ (log mean − mean log) of a component's variances over the classes.
    class_variances_ : ndarray of shape (n_classes, n_components)
        Those variances.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    channel_labels_ : Labels or None
        The channels' names, if the trials had any.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> C = [np.diag([1.0, 9.0, 2.0]), np.diag([1.0, 1.0, 3.0])]
    >>> cs.CSP(1).fit(C, ["left", "right"]).class_variances_.round(3)
    array([[1.8],
           [0.2]])
    """

    filters_: FloatArray
    patterns_: FloatArray
    scores_: FloatArray
    class_variances_: FloatArray
    classes_: np.ndarray
    channel_labels_: Labels | None
    _stored = (
        "filters_",
        "patterns_",
        "scores_",
        "class_variances_",
        "classes_",
        "channel_labels_",
    )
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_components: int | None = 4,
        *,
        log: bool = True,
        shrinkage: float = 0.0,
        n_starts: int = 1,
        tol: float = 1e-7,
        max_iter: int = MAX_ITER,
        random_state: RandomState = 0,
    ) -> None:
        self.n_components = n_components
        self.log = log
        self.shrinkage = shrinkage
        self.n_starts = n_starts
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Data | Source, y: Any, sample_weight: Data | None = None) -> Self:
        """Find the filters.

        Parameters
        ----------
        X : array_like of shape (n_trials, n_channels, n_samples)
            Band-passed trials; or their covariances, of shape (n_trials, n_channels,
            n_channels). An array, a memory map, a tensor, a Dask array or chunks.
        y : array_like of shape (n_trials,)
            Each trial's class.
        sample_weight : array_like of shape (n_trials,), optional
            One weight of zero or more for each trial.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If X is not finite, if square matrices are not covariances, if there are
            fewer than two classes, or fewer independent channels than `n_components`.
        """
        self._check_parameters()
        tol = check_positive(self.tol, "tol")
        search = Search("auto", self.n_starts, tol, self.max_iter, self.random_state)
        source = _trials(X, None)
        names, classes = _classes(y, source)
        _require_samples(source, classes)
        # As weights, so that the engine also counts the trials of a stream.
        given = np.ones(len(classes)) if sample_weight is None else sample_weight
        source = source.weighted(given, "sample_weight")
        assert source.weights is not None
        if len(source.weights) != len(classes):
            raise InputError("y and sample_weight differ in length: pass one for each")
        if not np.bincount(classes, source.weights).all():
            raise InputError("a class has no weight: leave its trials out")

        found = spatial_patterns(
            source, classes, source.weights, self.shrinkage, search
        )
        count = self.n_components or len(found.filters)
        if count > len(found.filters):
            raise InputError(
                f"n_components is {count}, but X has only {len(found.filters)} "
                "independent channels: ask for fewer"
            )
        self.filters_ = source.result(found.filters[:count].copy())
        self.patterns_ = source.result(found.patterns[:, :count].copy())
        self.scores_ = source.result(found.scores[:count].copy())
        self.class_variances_ = source.result(found.variances[:, :count].copy())
        self.classes_ = names
        channels = source.labels[1] if source.labels else None
        self.channel_labels_ = channels.frozen() if channels else None
        return self

    def transform(self, X: Data | Source) -> Any:
        """The variance of each filter's output in each trial, or its logarithm.

        Parameters
        ----------
        X : array_like of shape (n_trials, n_channels, n_samples)
            Trials of any length, or covariances; whichever was fitted.

        Returns
        -------
        ndarray of shape (n_trials, n_components)
            A Dask array stays lazy, and a tensor stays on its device.

        Raises
        ------
        InputError
            If X is not finite, or its channels are not those fitted.
        """
        check_is_fitted(self)
        source = _trials(X, self.channel_labels_)
        filters = like(self.filters_, np.empty(0))
        if source.item_shape[0] != filters.shape[1]:
            raise InputError(
                f"X has {source.item_shape[0]} channels on its second axis, "
                f"but the filters take {filters.shape[1]}"
            )
        return output_variances(source, filters, check_flag(self.log, "log"))

    def _check_parameters(self) -> None:
        if self.n_components is not None:
            check_count(self.n_components, "n_components")
        check_flag(self.log, "log")
        if not isinstance(self.shrinkage, Real) or not 0 <= self.shrinkage <= 1:
            raise InputError(f"shrinkage is {self.shrinkage!r}: pass a share, 0 to 1")

    @property
    def _n_features_out(self) -> int:
        return len(self.filters_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _trials(X: Any, channels: Labels | None) -> Source:
    """Trials or covariances, with their channels in the order of these labels."""
    source = as_source(X, "X", expected=Expected((channels, None), FITTED))
    if source.item_shape[1] < 2 <= source.item_shape[0]:
        raise InputError("X has 1 sample in each trial, too few for a variance")
    if holds_covariances(source) and any(source.labels[1:]) and source.repeatable:
        expected = Expected((channels, channels), FITTED)
        return as_source(X, "X", expected=expected, square=True)
    return source


def _require_samples(source: Source, classes: np.ndarray) -> None:
    """Refuse trials that look transposed, or whose class means must be singular."""
    channels, samples = source.item_shape
    if holds_covariances(source):
        return
    fewest = np.bincount(classes).min() * (samples - 1)
    if channels > _TURNED * samples or fewest < channels:
        raise InputError(
            f"X has trials of {channels} channels and {samples} samples, which is too "
            "few samples: swap the last two axes if time comes first, "
            "or else pass covariances and a shrinkage"
        )


def _classes(y: Any, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and the position of each trial's among them."""
    if y is None:
        raise InputError("CSP requires y to be passed: give each trial's class")
    labels = to_numpy(unwrapped(aligned(y, "y", source.item_names, "X"), "y"))
    if labels.ndim != 1 or source.length not in (None, len(labels)):
        raise InputError(
            f"y has shape {labels.shape} for {source.length} trials: "
            "pass one label for each, with the trials on the first axis of X"
        )
    try:
        is_missing = labels != labels
        names, classes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("y has missing labels, or mixes numbers and text") from None
    if is_missing.any():
        raise InputError(f"y[{is_missing.argmax()}] is missing: leave that trial out")
    if len(names) < 2:
        raise InputError("y has only one class: CSP needs two or more")
    return names, classes
