"""The form of every field of every stored class.

A model file is checked against this table before it is used. A parameter that only
`fit` reads needs no form, since `fit` checks it. `io/stored/relations.py` compares
fields.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from commonsvd.io.stored.classes import stored_name
from commonsvd.io.stored.forms import (
    ANYTHING,
    FLAG,
    LARGEST,
    NONE,
    TEXT,
    TINIEST,
    Axis,
    Form,
    Items,
    Lookup,
    Plain,
    Row,
    Sizes,
    Sparse,
    Values,
    Whole,
    bind,
    choice,
    number,
    require,
)
from commonsvd.io.stored.relations import RELATIONS


def check_model(model: Any, where: str) -> Sizes:
    """Raise ValueError unless the model's fields have their forms and fit together.

    Returns the lengths of its axes.
    """
    name = stored_name(type(model))
    sizes: Sizes = {}
    for field, form in FIELDS[name].items():
        form.check(vars(model).get(field, _Absent()), f"{where}.{field}", sizes)
    if name in RELATIONS:
        RELATIONS[name](model, sizes)
    return sizes


def may_be_absent(name: str, field: str) -> bool:
    """Whether a file may lack this field. The class's own default then holds."""
    return field in FIELDS[name] and FIELDS[name][field].suits(_Absent())


class NestedModel(Form):
    """A model of one of these classes.

    `axes` ties its axes, as keywords, to those of the model that holds it.
    """

    def __init__(self, *classes: str, **axes: Axis) -> None:
        self.classes = classes
        self.axes = axes

    def suits(self, value: Any) -> bool:
        return type(value).__name__ in self.classes

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        own = check_model(value, where)
        for name, axis in self.axes.items():
            if name in own:  # else it takes any length there
                bind(sizes, axis, own[name], where)


class _Absent:
    """In place of a field that the file lacks."""


def _is_hashable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_hashable, value))
    return isinstance(value, Hashable)


def _is_finite_array(value: Any) -> bool:
    """Real or complex, and of two axes or more."""
    if not isinstance(value, np.ndarray) or value.dtype.char not in "fdFD":
        return False
    return value.ndim > 1 and value.size > 0 and bool(np.isfinite(value).all())


class _Names(Form):
    """An array of labels of any type."""

    def suits(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.ndim == 1

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        bind(sizes, "labels", len(value), where)
        require(
            value.dtype != object or all(map(_is_hashable, value)),
            f"{where} holds what cannot be a label",
        )


ABSENT = Plain(lambda value: isinstance(value, _Absent))
COUNT = Whole(1)
LABEL = Plain(_is_hashable)  # of a row or a column
POSITIVE = Plain(lambda value: type(value) in (int, float) and 0 < value <= LARGEST)
SHARE = number(0, 1.001)  # with room for rounding
# Whatever `if` takes.
SWITCH = Plain(lambda value: not isinstance(value, np.ndarray) or value.size == 1)
# The name that stands for a user's function or generator.
LEFT_OUT = Plain(lambda value: isinstance(value, str) and value.startswith("<"))
PAIR = Row(COUNT, COUNT) | Values(2, low=1, dtypes=(np.integer,))
LOGARITHM = number(-math.inf)
SINGLE = (np.float32,)
DOUBLE = (np.float64,)
INEXACT = (np.float32, np.float64, np.complex64, np.complex128)
INDICES = (np.intc, np.long, np.longlong)  # NumPy has two types for one of the widths

# Bounds on what has no units. They lie so far above any fitted value that only
# products which would overflow are refused.
_MODERATE = 1e6
_LARGE = 1e12  # the product of three is still within float32
_SCALE_RANGE = (1e-30, 1e30)  # normal numbers in float32, as their reciprocals are
_POLYNOMIAL_LIMIT = 1e100  # two of them times _LARGE are within float64
_UNIT = 1.01  # an entry of a unit vector, with room for rounding in float32
_SUMMABLE = LARGEST / 16  # leaves four bits for sums
_SQUARABLE = 1e150  # the product of two, and sums of those, are within float64
_LEAST_SHAPE = 1e-12  # one over the number of columns, at least
_WEIGHT_ROUNDING = 1e-3  # an entropy weight of zero can round to below zero


def _unit(*axes: Axis, **options: Any) -> Form:
    """Vectors of length one at most."""
    return Values(*axes, low=-_UNIT, high=_UNIT, **options)


def _moderate(*axes: Axis, low: float = -_MODERATE, **options: Any) -> Form:
    return Values(*axes, low=low, high=_MODERATE, **options)


def _summable(*axes: Axis, **options: Any) -> Form:
    """Values of any units that leave room for a sum of their products."""
    return Values(*axes, low=-_SUMMABLE, high=_SUMMABLE, **options)


def _labels(axis: Axis) -> Form:
    return NONE | NestedModel("Labels", labels=axis)


def _columns(axis: Axis, optional: bool = False) -> dict[str, Form]:
    """What scikit-learn remembers of a table."""
    count = Whole(1, axis)
    return {
        "n_features_in_": count | ABSENT if optional else count,
        "feature_names_in_": Items(TEXT, axis, (np.ndarray,)) | ABSENT,
        "axis_labels_": Row(_labels(axis)) | Row(_labels("n"), _labels("m")) | ABSENT,
    }


_RANK_PAIR = Row(NONE | COUNT, NONE | COUNT) | PAIR
_MATRIX = Values("n", "m", dtypes=INEXACT)
_EIGENVALUES = Values(None, low=-math.inf, high=math.inf)

# A side without vectors has None for all that belongs to it.
_BASIS: dict[str, Form] = {
    "U": NONE | _unit("n", "left rank", may_be_empty=True, dtypes=INEXACT),
    "V": NONE | _unit("m", "right rank", may_be_empty=True, dtypes=INEXACT),
    "left_values": NONE | _EIGENVALUES,
    "right_values": NONE | _EIGENVALUES,
    "mean": NONE | _MATRIX,
    "whitening": NONE
    | Row(_summable("n", "n", dtypes=INEXACT), _summable("m", "m", dtypes=INEXACT)),
    "diagnosis": NONE | NestedModel("Diagnosis"),
    "energy_kept": NONE | SHARE | ABSENT,
    "least_energy_kept": NONE | SHARE | ABSENT,
    "row_labels": _labels("n") | ABSENT,
    "column_labels": _labels("m") | ABSENT,
    "route": NONE | TEXT | ABSENT,
    "record": NONE | NestedModel("FitRecord") | ABSENT,
}
_RANGES = Items(Row(Whole(), Whole()))
_TIES = Items(Items(Whole(), containers=(tuple,)), containers=(tuple,))

_BASES: dict[str, dict[str, Form]] = {
    "Labels": {
        "values": _Names(),
        "title": LABEL,
        "counted_from": NONE | Whole(-(2**63)),
    },
    "Basis": _BASIS,
    "RefinedBasis": {
        **_BASIS,
        "objective_name": TEXT,
        "ties": _TIES | ABSENT,
        "method": TEXT,
        "history": Values(None, low=-math.inf, high=math.inf),
        "status": choice("converged", "max_iter", "stalled"),
    },
    "AdapterBases": {
        "layers": Lookup(TEXT, NestedModel("Basis", "RefinedBasis")),
        "errors": Lookup(TEXT, SHARE),
        "error": SHARE,
    },
    "FitRecord": {
        "method": choice("csvd", "mean_svd"),
        "q": POSITIVE,
        "normalize": NONE | TEXT,
        "whitens_by_mean": FLAG,
        "symmetric": FLAG,
        "rank_rule": NONE | TEXT,
        "outliers": NONE | Items(Whole(), "outliers"),
        "outlier_names": Items(TEXT, "outliers"),
    },
    "Diagnosis": {
        "count": Whole(),
        "p": NONE | POSITIVE,
        "left": NONE | NestedModel("SideDiagnosis"),
        "right": NONE | NestedModel("SideDiagnosis"),
        "dominant": Lookup(Whole(), SHARE),
    },
    "SideDiagnosis": {
        "shares": _unit("side"),
        "rank": Whole(),
        "ties": _RANGES,
        "open_ties": _RANGES,
        "unresolved": Whole(),
    },
    "Mean": {"value": _MATRIX, "log_weight": LOGARITHM},
    "Scatter": {
        "left": NONE | Values("n", "n", dtypes=INEXACT),
        "right": NONE | Values("m", "m", dtypes=INEXACT),
        "exponent": LOGARITHM,
        "count": Whole(),
        "heavy": Lookup(Whole(), number(0)),
        "single": NONE | _MATRIX,
        "pivot": NONE | NestedModel("Mean", n="n", m="m"),
        "mean": NONE | NestedModel("Mean", n="n", m="m"),
        "plain": NONE | NestedModel("Scatter", n="n", m="m") | ABSENT,
    },
    "CommonSVD": {
        "rank": NONE | COUNT | number(TINIEST, 1) | _RANK_PAIR | choice("auto"),
        "p": POSITIVE | choice("auto") | LEFT_OUT,
        "q": POSITIVE,
        "normalize": NONE | TEXT,
        "center": FLAG,
        "whiten": NONE | FLAG | LEFT_OUT | Row(ANYTHING, ANYTHING),
        "symmetric": FLAG,
        "side": choice("both", "left", "right") | ABSENT,
        "robust": FLAG | ABSENT,
        "free_length_": NONE | Whole(1, "free") | ABSENT,
        "refine": SWITCH,
        "flatten": SWITCH,
        "basis_": NestedModel("Basis", "RefinedBasis", n="n", m="m"),
        "n_samples_seen_": Whole(),
        "sums_": NONE | NestedModel("Scatter", n="n", m="m"),
        "summed_with_": Lookup(TEXT, NONE | TEXT | number() | Items(Whole())),
        **_columns("columns", optional=True),
    },
    "BasisMixture": {
        "flatten": SWITCH,
        "U_": _unit("bases", "n", "n"),
        "V_": _unit("bases", "m", "m"),
        "scales_": Values("bases", "n", "m", low=_SCALE_RANGE[0], high=_SCALE_RANGE[1]),
        "labels_": Values(None, low=0, dtypes=INDICES),
        **_columns("columns", optional=True),
        "n_iter_": Whole(),
    },
}

_KERNELS = ("linear", "rbf", "poly", "sigmoid", "cosine", "precomputed")
_KERNEL: dict[str, Form] = {
    "name": choice(*_KERNELS),
    "gamma": POSITIVE,
    "degree": POSITIVE,
    "coef0": number(),
    "origin": NONE | Values("columns"),
}

_COMPONENTS: dict[str, dict[str, Form]] = {
    "Principal": {
        "mean": Values("columns", dtypes=INEXACT),
        "axes": _moderate("components", "columns", dtypes=INEXACT),
        "singular_values": Values("components", low=0),
        "norm": number(0, math.inf),
        "count": COUNT,
        "freedom": number(0),
        "residual": number(0, math.inf),
        "remainder": NONE
        | Values(
            None,
            "columns",
            low=-math.inf,
            high=math.inf,
            may_be_empty=True,
            dtypes=INEXACT,
        ),
        "n_iter": Whole(),
        "following": ABSENT | NONE | number(0, math.inf),
        "rest": ABSENT | NONE | number(0, math.inf),
        "route": ABSENT | TEXT,
        "scale": ABSENT | NONE | Values("columns", low=TINIEST),
        "used": ABSENT | NONE | Values("width", low=0, dtypes=(np.bool_,)),
        "rotation": ABSENT
        | NONE
        | _unit("components", "components", dtypes=DOUBLE, may_be_empty=True),
        "left_out": ABSENT | NONE | Values(None, low=0, may_be_empty=True),
        "rest_shape": ABSENT
        | NONE
        | Row(number(_LEAST_SHAPE, 1), number(_LEAST_SHAPE**2, 1)),
        "weighting": ABSENT | NONE | Row(POSITIVE, POSITIVE, FLAG),
    },
    "TruncatedSVD": {
        "components_": _moderate("components", "columns"),
        "singular_values_": Values("components", low=0, high=math.inf),
        "explained_variance_": Values("components", low=0, high=math.inf),
        "explained_variance_ratio_": _moderate("components", low=0),
        "residual_": number(0, math.inf),
        "n_iter_": Whole(),
        "route_": TEXT,
        **_columns("columns"),
    },
    "Standardizing": {
        "mean": Values("columns"),
        "scale": Values("columns", low=TINIEST),
    },
    "PCA": {
        "n_components": NONE | Whole() | number(TINIEST, 1) | choice("mle", "auto"),
        "scale": ABSENT | FLAG,
        "missing": ABSENT | choice("error", "fit"),
        "rotation": ABSENT | NONE | choice("varimax"),
        "whiten": FLAG,
        "tol": number(0),
        "max_iter": NONE | COUNT,
        "principal_": NestedModel("Principal", width="columns"),
        **_columns("columns"),
    },
    "Kernel": _KERNEL,
    "FlatGaussian": {**_KERNEL, "name": choice("rbf")},
    "FarGaussian": {**_KERNEL, "name": choice("rbf"), "origin": NONE},
    "FeatureKernel": {
        **_KERNEL,
        "name": choice("poly", "cosine"),
        "origin": Values("columns"),
    },
    "Expansion": {
        "kernel": NestedModel("Kernel", "FlatGaussian", "FarGaussian", "FeatureKernel"),
        "centres": NONE
        | Values("centres", "columns")
        | Sparse("centres", "columns", may_be_empty=True),
        "coefficients": _summable("centres", "outputs"),
        "offset": _summable("outputs"),
    },
    "KernelComponents": {
        "expansion": NestedModel("Expansion", columns="columns", outputs="components"),
        "scores": Values(None, "components"),
        "roots": Values("components", low=0),
        "error": number(0, math.inf),
        "negative": number(high=0),
        "route": NONE | TEXT | ABSENT,
    },
    "Preimage": {
        "unit": POSITIVE,
        "linear": Values("components", "columns"),
        "curved": NestedModel("Expansion", columns="components", outputs="columns"),
    },
    "KernelPCA": {
        "kernel": choice(*_KERNELS, "polynomial"),
        "gamma": NONE | POSITIVE,
        "scale": ABSENT | FLAG,
        "standardizing_": ABSENT
        | NONE
        | NestedModel("Standardizing", columns="columns"),
        "result_": NestedModel(
            "KernelComponents", columns="columns", components="components"
        ),
        "preimage_": NONE
        | NestedModel("Preimage", columns="columns", components="components"),
        "_example": Values(0, may_be_empty=True),
        **_columns("columns"),
    },
}

_WEIGHTING = choice("log-entropy", "tf-idf", "count", "binary")
_NAMES = NONE | Items(TEXT, "items")

_SEARCH: dict[str, dict[str, Form]] = {
    "Documents": {
        "content": Values("bytes", dtypes=(np.uint8,)),
        "bounds": Values("items+1", low=0, dtypes=INDICES),
    },
    "Analyzer": {
        "stemmer": NONE | TEXT,
        "stop_words": Items(TEXT),
        "version": Whole(1) | ABSENT,
        "script_stemmers": Lookup(TEXT, NONE | TEXT) | ABSENT,
    },
    "Vocabulary": {
        "analyzer": NestedModel("Analyzer"),
        "terms": Items(TEXT, "terms"),
        "words": Items(TEXT, "terms"),
    },
    "LatentSpace": {
        "weighting": _WEIGHTING,
        "term_weights": _moderate("fitted terms", low=-_WEIGHT_ROUNDING, dtypes=SINGLE),
        "axes": _unit("fitted terms", "components", dtypes=SINGLE),
        "singular_values": Values("components", low=0),
        "emphasis": Values("components", low=0, high=1, dtypes=SINGLE),
        "offset": Values("components", low=-_LARGE, high=_LARGE, dtypes=SINGLE),
    },
    "LSA": {
        "blend": number(0, 1),
        "vectors_": _unit("items", "components", dtypes=SINGLE),
        "names_": _NAMES,
        "sources_": _NAMES | ABSENT,
        "documents_": NestedModel("Documents", items="items"),
        "vocabulary_": NestedModel("Vocabulary", terms="terms"),
        "postings_": Sparse("terms", "items", low=1, high=_LARGE, dtypes=SINGLE),
        "space_": NestedModel("LatentSpace", components="components"),
    },
    "ImageSearch": {
        "shift": number(0, math.nextafter(0.5, 0)),
        "vectors_": _unit("items", "components", dtypes=SINGLE),
        "names_": _NAMES,
        "sources_": _NAMES | ABSENT,
        "shape_": Row(Whole(1, "height"), Whole(1, "width")),
        "factors_": Row(_unit("height", None), _unit("width", None))
        | Row(_unit("pixels", "components")),
        "offset_": _moderate("components"),
    },
}


def _ids(axis: Axis) -> Form:
    text_or_number = Plain(lambda value: type(value) in (int, str))
    return Values(axis, dtypes=INDICES) | Items(text_or_number, axis, (np.ndarray,))


_DOUBLE = (np.float64,)
_TABLES: dict[str, dict[str, Form]] = {
    "ColumnPosterior": {
        "means": _moderate("varying", "factors", dtypes=_DOUBLE),
        "moments": _moderate("varying", "moments", dtypes=_DOUBLE),
        "noise": _moderate("varying", low=1 / _LARGE, dtypes=_DOUBLE),
    },
    "GaussianMixture": {
        "weights": Values("clusters", low=1 / _LARGE, high=_UNIT),
        "means": _moderate("clusters", "varying"),
        "covariances": Values(
            "clusters", "varying", "varying", low=-_LARGE, high=_LARGE
        ),
    },
    "TableModel": {
        "center": Values("numeric", dtypes=_DOUBLE),
        "spread": Values("numeric", low=0, dtypes=_DOUBLE),
        "floors": Values("numeric", low=-math.inf, high=0),
        "factors": NONE | NestedModel("ColumnPosterior", varying="varying"),
        "mixtures": Items(NestedModel("GaussianMixture", varying="varying")),
        "share": SHARE,
        "limits": NONE | Values("varying", low=1),
    },
    "Imputer": {
        "max_iter": COUNT,
        "model_": NestedModel("TableModel", numeric="numeric"),
        "numeric_columns_": Values("numeric", low=0, dtypes=INDICES),
        "error_": number(0),
        "n_iter_": Whole(),
        **_columns("columns"),
    },
}

_RATINGS: dict[str, dict[str, Form]] = {
    "Scaling": {
        "center": number(),
        "spread": number(0),
        "low": number(),
        "high": number(),
    },
    "Side": {
        "vectors": _moderate("ids+1", "factors", dtypes=SINGLE),
        "noise": Values("ids+1", low=1 / _LARGE, high=_LARGE, dtypes=SINGLE),
        "doubt": Values("ids+1", low=0, high=_LARGE, dtypes=SINGLE),
    },
    "Ranking": {
        "levels": NONE | Values(None),
        "vectors": _unit("ranked items", "directions"),
        "reranker": ABSENT
        | NONE
        | NestedModel("Reranker", items="ranked items", directions="directions"),
    },
    "Reranker": {
        "filters": _moderate("filters", "directions", low=0),
        "traits": _moderate("items", 2),
        "activity": number(0, _MODERATE),
        "weights": _moderate("features"),
    },
    "MatrixCompletion": {
        "method": choice("bayes", "svd", "gradient"),
        "max_iter": NONE | COUNT,
        "users_": _ids("users"),
        "items_": _ids("items"),
        "history_": Sparse("users", "items"),
        "scaling_": NestedModel("Scaling"),
        "user_side_": NestedModel("Side", ids="users", factors="factors"),
        "item_side_": NestedModel("Side", ids="items", factors="factors"),
        "ranking_": NestedModel("Ranking"),
        "n_iter_": Whole(),
        "n_repeats_": Whole(),
        "counts": ABSENT | FLAG,
        "events_": ABSENT | FLAG,
        "feature_names_in_": Items(TEXT, 2, (np.ndarray,)) | ABSENT,
    },
}

_LAGS: dict[str, dict[str, Form]] = {
    "Peak": {
        "frequency": number(0),
        "strength": number(0, _MODERATE),
        "parity": choice("even", "odd"),
    },
    "Resonance": {
        "frequency": number(0),
        "width": number(0),
        "strength": SHARE,
        "parity": choice("even", "odd"),
    },
    "LagAnalysis": {
        "sample_rate": POSITIVE,
        "coefficients_": Values("lags+1", "n", "m", low=-_LARGE, high=_LARGE),
        "polynomials_": Row(
            Values("grid", "n", low=-_POLYNOMIAL_LIMIT, high=_POLYNOMIAL_LIMIT),
            Values("grid", "m", low=-_POLYNOMIAL_LIMIT, high=_POLYNOMIAL_LIMIT),
        ),
        "eigenmatrices_": _unit("features", "n", "m"),
        "explained_variance_ratio_": _unit("features"),
        "basis_": NestedModel("Basis", n="n", m="m"),
        "bands_": Values("lags", "features", low=0, high=math.inf),
        "spectrum_": Values(None, low=0),
        "peaks_": Items(NestedModel("Peak")),
        "resonances_": Items(NestedModel("Resonance"), None, (list, tuple)) | ABSENT,
    },
}

_CODEC: dict[str, dict[str, Form]] = {
    # A CodecModel checks the dtypes and shapes of its arrays whenever one is made.
    "CodecModel": {},
    "BlockCodec": {
        "model_": NestedModel("CodecModel"),
        "trained_on_": Values(None, low=0, dtypes=INDICES),
    },
}

_SEPARATION: dict[str, dict[str, Form]] = {
    "Separation": {
        "mean": Values("columns", low=-_SQUARABLE, high=_SQUARABLE),
        "filters": Values("sources", "columns", low=-_SQUARABLE, high=_SQUARABLE),
        "patterns": Values("columns", "sources", low=-_SQUARABLE, high=_SQUARABLE),
        "shares": _moderate("sources", low=0),
        "methods": Items(TEXT, "sources", (tuple,)),
        "ties": _TIES,
        "count": COUNT,
        "n_iter": Whole(),
    },
    "SourceSeparation": {
        "result_": NestedModel("Separation", columns="columns"),
        "_example": Values(0, may_be_empty=True),
        **_columns("columns"),
    },
    "CSP": {
        "log": FLAG,
        "filters_": Values("sources", "channels", low=-_SQUARABLE, high=_SQUARABLE),
        "patterns_": Values("channels", "sources", low=-_SQUARABLE, high=_SQUARABLE),
        "scores_": _moderate("sources"),
        "class_variances_": Values("labels", "sources", low=0),
        "classes_": _Names(),
        "channel_labels_": _labels("channels"),
    },
}

_FIT_OF_ARRAY: dict[str, Form] = {
    "error": number(0, _MODERATE),
    "n_iter": Whole(),
    "converged": FLAG,
    "gaps": Whole(),
    "labels": Items(_labels(None), containers=(tuple,)),
}
_MULTIWAY: dict[str, dict[str, Form]] = {
    "TuckerFit": {
        "core": Plain(_is_finite_array),
        "factors": Items(Plain(_is_finite_array), "modes"),
        "modes": Items(Whole(), "modes", (tuple,)),
        **_FIT_OF_ARRAY,
    },
    "ParafacFit": {
        "weights": Values("components", low=0),
        "factors": Items(_unit(None, "components")),
        "core_consistency": NONE | number(-math.inf, 100),
        "cancelling": Items(Whole(), containers=(tuple,)),
        "nonnegative": FLAG,
        **_FIT_OF_ARRAY,
    },
}

# A fit of a stack has further axes, so `relations.py` compares these shapes.
_NUMBERS = Plain(
    lambda value: isinstance(value, np.ndarray) and value.dtype.char in "fdFDil"
)
_REGRESSION: dict[str, dict[str, Form]] = {
    "Uncertainty": {
        "variation": _NUMBERS,
        "total_freedom": _NUMBERS,
        "freedom": _NUMBERS,
        "unit_errors": NONE | _NUMBERS,
        "root": NONE | Values(None, None, may_be_empty=True),
    },
    "LeastSquares": {
        "x": _NUMBERS,
        "residual": _NUMBERS | number(0, math.inf),
        "rank": NONE | Whole() | _NUMBERS,
        "left_out": Items(LABEL, containers=(tuple,)),
        "route": TEXT,
        "condition": _NUMBERS | Plain(lambda value: isinstance(value, float)),
        "terms": _labels("terms"),
        "targets": _labels("targets"),
        "intercept": FLAG,
        "ridge": number(0),
        "penalties": NONE | Values("penalties", low=0),
        "validation_errors": NONE | Values("penalties", low=0, high=math.inf),
        "_uncertainty": NONE | NestedModel("Uncertainty"),
    },
}

FIELDS = _BASES | _COMPONENTS | _SEARCH | _TABLES | _RATINGS | _LAGS | _CODEC
FIELDS |= _REGRESSION | _SEPARATION | _MULTIWAY
