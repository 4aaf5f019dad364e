"""What must hold between the fields of a stored class, beyond their forms.

Each check raises ValueError.
"""

import codecs
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.io.stored.forms import Sizes, bind, require

_LONG_SIDE = 1024  # of an image; a search takes memory for its square, here 12 MB
_TEXT_PIECE = 1 << 20  # bytes, so that a corpus is not copied whole
_SLACK = 1.01  # far above the rounding of float32 sums
_TOLERANCE = 1e-2  # the same allowance, as a relative error
_INVERSE_ROUNDING = 0.25  # float32 filters of a mixing whose condition is a million
_LEAST_SPREAD = 1e-12  # of the ratings' range: less would take over 10²⁴ ratings
_CONTINUATION = 0b10  # the two high bits of a byte inside a UTF-8 character


def _is_rising(values: np.ndarray) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def _largest(values: Any) -> np.float64:
    """The largest magnitude in a dense or sparse array, without a copy."""
    entries = values.data if is_sparse(values) else values
    if entries.dtype.kind == "c":
        entries = np.abs(entries)
    return np.float64(max(entries.max(initial=0), -entries.min(initial=0)))


def _require_orthonormal(vectors: np.ndarray, name: str) -> None:
    """Tested on one vector: a large basis's Gram matrix costs more than reading it."""
    probe = np.linspace(1, 2, vectors.shape[1])
    require(
        np.allclose(vectors.conj().T @ (vectors @ probe), probe, rtol=_TOLERANCE),
        f"the vectors of {name} are not orthonormal",
    )


def _basis(basis: Any, sizes: Sizes) -> None:
    ranks = [rank for rank in basis.rank if rank is not None]
    require(ranks and all(ranks) == any(ranks), "a side has lost its vectors")
    if basis.diagnosis:
        require(
            (basis.diagnosis.left is None, basis.diagnosis.right is None)
            == (basis.U is None, basis.V is None),
            "the diagnosis is of other sides than the vectors",
        )
    for name, vectors, values in (
        ("U", basis.U, basis.left_values),
        ("V", basis.V, basis.right_values),
    ):
        require((vectors is None) == (values is None), f"{name} lacks a part")
        if vectors is None:
            continue
        side, rank = vectors.shape
        require(
            rank <= len(values) <= side,
            f"the values of {name} do not match its columns",
        )
        _require_orthonormal(vectors, name)
    for matrix in basis.whitening or ():
        require(np.linalg.slogdet(matrix).sign, "the whitening is singular")


def _adapter_bases(bases: Any, sizes: Sizes) -> None:
    require(bases.layers and bases.errors, "it has no layers, or no adapters")


def _side_diagnosis(side: Any, sizes: Sizes) -> None:
    require(
        side.unresolved <= side.rank <= sizes["side"],
        "a diagnosis counts more vectors than there are",
    )
    resolved = side.shares[: side.rank - side.unresolved]
    require((resolved > 0).all(), "a diagnosis calls a vector without energy resolved")


def _scatter(sums: Any, sizes: Sizes) -> None:
    parts = [part for part in (sums.left, sums.right) if part is not None]
    require(parts, "the sums are missing")
    require(parts[0].dtype == parts[-1].dtype, "the two sums differ in their dtypes")
    if sums.plain:
        require(sums.plain.only_side == sums.only_side, "the plain sums lack a side")
    for part in parts:
        diagonal = part.diagonal().real
        require(
            np.abs(part).max() <= _SLACK * diagonal.max(),
            "the sums are not sums of squares",
        )
    traces = parts[0].trace().real, parts[-1].trace().real
    require(
        math.isclose(*traces, rel_tol=_TOLERANCE) and math.isfinite(sum(traces)),
        "the two sums differ in their traces",
    )
    require(
        (sums.pivot is None) == (sums.mean is None), "the sums have half of a centre"
    )


def _common_svd(estimator: Any, sizes: Sizes) -> None:
    sums = estimator.sums_
    if sums:
        require(
            (sums.left is None, sums.right is None)
            == (estimator.basis_.U is None, estimator.basis_.V is None),
            "the sums are of other sides than the basis",
        )
    shape: Any = sizes.get("n", sizes.get("free")), sizes.get("m", sizes.get("free"))
    if "columns" in sizes:  # after a fit to a set, `shape` is not read
        require(
            np.array_equal(estimator.shape, shape),
            "shape is not that of the fitted matrices",
        )
        bind(sizes, "columns", math.prod(shape), "the fitted shape")


def _mixture(mixture: Any, sizes: Sizes) -> None:
    require(mixture.labels_.max() < sizes["bases"], "a label has no basis")
    for vectors in (*mixture.U_, *mixture.V_):
        _require_orthonormal(vectors, "a basis")


def _principal_options(found: Any, sizes: Sizes) -> None:
    """Also notes the "width": that of the table, with its columns without values."""
    if found.used is not None:
        bind(sizes, "columns", int(found.used.sum()), "the columns with values")
    sizes.setdefault("width", sizes["columns"])
    if found.rotation is not None:
        _require_orthonormal(found.rotation, "the rotation")
    if found.scale is not None:
        _require_usable_scale(found.scale, found.mean, found.axes.dtype)
        require(
            np.isfinite(found.scale * found.norm).all(), "a column's norm overflows"
        )
    if found.weighting is not None:
        total, norm, _ = found.weighting
        require(
            norm / _SLACK <= total <= _SLACK * norm * math.sqrt(found.count),
            "the weights' sum does not suit their norm",
        )


def _require_usable_scale(scale: np.ndarray, mean: np.ndarray, dtype: Any) -> None:
    limits = np.finfo(dtype)
    require(
        (scale >= limits.tiny).all()
        and np.isfinite((mean / scale).astype(dtype)).all(),
        "a column's scale is too small for its mean",
    )


def _standardizing(scaling: Any, sizes: Sizes) -> None:
    _require_usable_scale(scaling.scale, scaling.mean, np.float64)


def _least_squares(fit: Any, sizes: Sizes) -> None:
    x = fit.x
    stacked = np.shape(fit.rank)
    require(bool(stacked) == (fit.route == "stack"), "the route is of another fit")
    require(x.dtype.kind in "fc" and x.size and np.isfinite(x).all(), "x is not finite")
    require(
        x.shape[: len(stacked)] == stacked and x.ndim - len(stacked) in (1, 2),
        "x does not suit the ranks",
    )
    terms, *sides = x.shape[len(stacked) :]
    require(terms > fit.intercept, "the fit has no columns")
    bind(sizes, "terms", terms, "x")
    bind(sizes, "targets", math.prod(sides), "x")
    _require_sizes(fit.residual, (*stacked, *sides), "the residual")
    require(
        (fit.penalties is None) == (fit.validation_errors is None),
        "the penalties lack their errors",
    )
    known = fit._uncertainty
    if known is None:
        return
    require(x.dtype.kind == "f", "a complex fit has no statistics")
    _require_sizes(known.variation, (*stacked, sizes["targets"]), "the variation")
    _require_sizes(known.freedom, stacked, "the degrees of freedom")
    _require_sizes(known.total_freedom, stacked, "the total degrees of freedom")
    if known.unit_errors is not None:
        _require_sizes(known.unit_errors, (*stacked, terms), "the standard errors")
    require(
        known.root is None or len(known.root) == terms,
        "the covariance is of other terms",
    )


def _require_sizes(values: Any, shape: tuple[int, ...], name: str) -> None:
    require(
        np.shape(values) == shape and np.isrealobj(values) and np.all(values >= 0),
        f"{name} must be zero or more, and of shape {shape}",
    )


def _principal(found: Any, sizes: Sizes) -> None:
    is_complex = found.axes.dtype.kind == "c"
    require(
        is_complex == np.iscomplexobj(found.mean),
        "only one of the axes and the mean is complex",
    )
    require(
        is_complex or not np.iscomplexobj(found.remainder),
        "the axes are real, and the rows were complex",
    )
    _principal_options(found, sizes)
    rows = max(found.count, found.weighting[0] if found.weighting else 0)
    require(found.freedom <= rows, "the degrees of freedom outnumber the rows")
    require(
        np.isfinite(found.mean.astype(found.axes.dtype)).all(),
        "the mean is beyond the range of the axes' dtype",
    )
    require(
        found.singular_values.all() or found.singular_values[-1] == 0,
        "the singular values are out of order",
    )
    remainder = 0 if found.remainder is None else _largest(found.remainder)
    values = np.append(found.singular_values, [remainder, found.rest or 0])
    if found.left_out is not None:
        values = np.append(values, found.left_out)
    largest = values.max()
    require(largest / _SLACK <= found.norm, "a singular value exceeds the norm")
    if math.isinf(found.norm):
        # The rows were at the end of float64's range, and beside their norm all values
        # may count as zero.
        require(
            largest == 0 or math.isinf(largest * math.sqrt(found.count)),
            "the norm is infinite",
        )
    else:
        shares = (values[values > 0] / found.norm) ** 2
        require(shares.all(), "a singular value is too small to have been found")


def _expansion(expansion: Any, sizes: Sizes) -> None:
    kernel = expansion.kernel
    require(
        (expansion.centres is None) == (kernel.name == "precomputed"),
        "the centres do not suit the kernel",
    )
    if expansion.centres is None:
        sizes["columns"] = sizes["centres"]
    if type(kernel).__name__ == "FeatureKernel":
        _feature_expansion(expansion, sizes)
    elif kernel.name == "poly":
        # This is at most the base of some centre's kernel value with itself.
        base = kernel.gamma * _largest(expansion.centres) ** 2 + kernel.coef0
        value = max(base, np.float64(1)) ** float(kernel.degree)
        require(np.isfinite(value), "the kernel overflows on its centres")
    if kernel.origin is not None:
        bind(sizes, "columns", len(kernel.origin), "the kernel's origin")


def _feature_expansion(expansion: Any, sizes: Sizes) -> None:
    """Its centres are directions among the kernel's features."""
    from commonsvd.linalg.kernel_pca.features import feature_count

    kernel = expansion.kernel
    axes = expansion.centres
    require(
        not is_sparse(axes) and _largest(axes) <= _SLACK,
        "the centres are not directions",
    )
    require(
        feature_count(kernel, len(kernel.origin)) == sizes["columns"],
        "the centres do not suit the features",
    )
    kernel.features(kernel.origin[None])  # refuses if they overflow
    sizes["columns"] = len(kernel.origin)


def _preimage(preimage: Any, sizes: Sizes) -> None:
    require(
        preimage.curved.kernel.name == "rbf", "the pre-images' kernel is not Gaussian"
    )


def _documents(documents: Any, sizes: Sizes) -> None:
    bounds = documents.bounds
    content = documents.content
    require(
        bounds[0] == 0 and bounds[-1] == len(content) and _is_rising(bounds),
        "the texts' bounds are out of order",
    )
    first_bytes = content[bounds[bounds < len(content)]]
    is_inside = first_bytes >> 6 == _CONTINUATION
    require(not is_inside.any(), "a text begins inside a character")
    decoder = codecs.getincrementaldecoder("utf-8")()
    for start in range(0, len(content), _TEXT_PIECE):
        decoder.decode(content[start : start + _TEXT_PIECE].tobytes())
    decoder.decode(b"", final=True)


def _analyzer(analyzer: Any, sizes: Sizes) -> None:
    import Stemmer

    from commonsvd.applications.search.spelling import VERSION

    require(
        analyzer.version <= VERSION,
        "its words are spelled by the rules of a newer release",
    )
    for stemmer in (analyzer.stemmer, *analyzer.script_stemmers.values()):
        require(
            stemmer in (None, *Stemmer.algorithms()),
            f"there is no stemmer {stemmer!r:.40}",
        )


def _lsa(index: Any, sizes: Sizes) -> None:
    require(
        len(index.space_.axes) <= sizes["terms"],
        "the components have more terms than the vocabulary",
    )
    require(np.diff(index.postings_.indptr).all(), "a term is in no document")


def _image_search(index: Any, sizes: Sizes) -> None:
    shape = sizes["height"], sizes["width"]
    bind(sizes, "pixels", math.prod(shape), "shape_")
    coefficients = math.prod(factor.shape[1] for factor in index.factors_)
    bind(sizes, "components", coefficients, "factors_")
    if max(shape) > _LONG_SIDE:
        require(
            np.all(np.equal(index.shape, shape)),
            "shape is not that at which the images were fitted",
        )


def _scaling(scaling: Any, sizes: Sizes) -> None:
    # Halves and quarters throughout, so that no difference overflows.
    reach = scaling.high / 2 - scaling.low / 2
    require(
        0 <= scaling.spread / _SLACK <= reach, "the ratings' spread exceeds their range"
    )
    require(
        reach == 0 or scaling.spread > _LEAST_SPREAD * reach,
        "the ratings have a range but no spread",
    )
    off_centre = abs(scaling.center / 2 - (scaling.low / 4 + scaling.high / 4))
    require(
        off_centre <= (0.5 + _TOLERANCE) * reach + math.ulp(scaling.center),
        "the ratings' mean lies outside their range",
    )


def _column_posterior(columns: Any, sizes: Sizes) -> None:
    side = sizes["factors"]
    bind(sizes, "moments", side * (side + 1) // 2, "the loadings' moments")
    rows, others = np.tril_indices(side)
    squares = columns.moments[:, rows == others]
    require(
        (columns.means**2 <= _SLACK * squares).all(),
        "the loadings exceed their moments",
    )
    bounds = squares[:, rows] * squares[:, others]
    require(
        (columns.moments**2 <= _SLACK * bounds).all(),
        "the loadings' moments are not sums of squares",
    )


def _gaussian_mixture(mixture: Any, sizes: Sizes) -> None:
    covariances = mixture.covariances
    require(np.allclose(covariances, covariances.mT), "a covariance is not symmetric")
    variances = np.linalg.eigvalsh(covariances)
    require(
        variances.min() > _LEAST_SPREAD * max(variances.max(), 1),
        "a covariance is singular",
    )


def _table_model(model: Any, sizes: Sizes) -> None:
    varying = int(np.count_nonzero(model.spread))
    bind(sizes, "varying", varying, "the columns that vary")
    require(
        (model.factors is None) == (model.limits is None) == (varying == 0),
        "the model lacks its factors or their limits",
    )


def _imputer(imputer: Any, sizes: Sizes) -> None:
    places = imputer.numeric_columns_
    require(
        (places[:-1] < places[1:]).all() and places[-1] < sizes["columns"],
        "the numeric columns are not among the columns",
    )


def _ratings(model: Any, sizes: Sizes) -> None:
    require(
        len(model.ranking_.vectors) <= sizes["items"],
        "the ranking has more items than the model",
    )
    levels = model.ranking_.levels
    require((levels is None) == model.events_, "the ranking is of other data")
    require(
        levels is None or _is_rising(levels), "the ranking's levels are out of order"
    )
    for ids, fitted in zip(model._ids, (model.users_, model.items_), strict=True):
        require(len(ids.rows) == len(fitted), "an id is repeated")
    ratings = model.history_.data
    model._require_on_scale(np.array([ratings.min(), ratings.max()]))
    require(not model.events_ or ratings.min() > 0, "a count of events is not positive")


def _reranker(reranker: Any, sizes: Sizes) -> None:
    from commonsvd.applications.completion.ratings.reranking import FEATURES, FILTERS

    bind(sizes, "features", FEATURES, "the list of features")
    bind(sizes, "filters", len(FILTERS), "the list of filters")


def _codec(model: Any, sizes: Sizes) -> None:
    for vectors in model.bases:
        _require_orthonormal(vectors, "a class of blocks")


def _require_inverses(filters: np.ndarray, patterns: np.ndarray) -> None:
    require(
        np.allclose(filters @ patterns, np.eye(len(filters)), atol=_INVERSE_ROUNDING),
        "the filters do not undo the patterns",
    )


def _separation(found: Any, sizes: Sizes) -> None:
    _require_inverses(found.filters, found.patterns)
    tied = [source for group in found.ties for source in group]
    require(max(tied, default=0) < sizes["sources"], "a tie names no source")
    require(all(found.ties), "a tie is empty")


def _source_separation(model: Any, sizes: Sizes) -> None:
    found = model.result_
    largest = max(map(_largest, (found.mean, found.filters, found.patterns)))
    require(
        largest <= np.finfo(model._example.dtype).max,
        "the filters are beyond the range of their dtype",
    )


def _spatial_patterns(model: Any, sizes: Sizes) -> None:
    _require_inverses(model.filters_, model.patterns_)


def _require_labels_of_shape(fit: Any) -> None:
    require(len(fit.labels) in (0, len(fit.shape)), "the labels are of other axes")
    for labels, side in zip(fit.labels, fit.shape, strict=False):
        require(labels is None or len(labels) == side, "the labels do not fit an axis")


def _tucker(fit: Any, sizes: Sizes) -> None:
    require(
        0 < len(set(fit.modes)) == len(fit.modes) and max(fit.modes) < fit.core.ndim,
        "the modes are not axes of the core",
    )
    for axis, vectors in zip(fit.modes, fit.factors, strict=True):
        require(
            vectors.shape[1:] == (fit.core.shape[axis],)
            and vectors.dtype == fit.core.dtype,
            "a factor does not suit the core",
        )
        _require_orthonormal(vectors, "a factor")
    top = float(np.abs(fit.core).max()) or 1.0
    norm = top * float(np.linalg.norm(fit.core.ravel() / top))
    require(norm <= float(np.finfo(fit.core.dtype).max), "the core's norm overflows")
    _require_labels_of_shape(fit)


def _parafac(fit: Any, sizes: Sizes) -> None:
    require(len(fit.factors) > 1, "the model has fewer than two axes")
    for factor in fit.factors:
        require(factor.dtype == fit.weights.dtype, "a factor does not suit the weights")
        lengths = np.linalg.norm(factor, axis=0)
        require(np.allclose(lengths, 1, _TOLERANCE), "a loading is not of length one")
    require(np.isfinite(fit.weights.sum()), "the weights overflow")
    require(
        max(fit.cancelling, default=0) < sizes["components"],
        "a component that cancels is not in the model",
    )
    _require_labels_of_shape(fit)


RELATIONS: dict[str, Callable[[Any, Sizes], None]] = {
    "Basis": _basis,
    "RefinedBasis": _basis,
    "AdapterBases": _adapter_bases,
    "SideDiagnosis": _side_diagnosis,
    "Scatter": _scatter,
    "CommonSVD": _common_svd,
    "BasisMixture": _mixture,
    "Principal": _principal,
    "Standardizing": _standardizing,
    "LeastSquares": _least_squares,
    "Expansion": _expansion,
    "Preimage": _preimage,
    "Documents": _documents,
    "Analyzer": _analyzer,
    "LSA": _lsa,
    "ImageSearch": _image_search,
    "Scaling": _scaling,
    "ColumnPosterior": _column_posterior,
    "GaussianMixture": _gaussian_mixture,
    "TableModel": _table_model,
    "Imputer": _imputer,
    "Reranker": _reranker,
    "MatrixCompletion": _ratings,
    "CodecModel": _codec,
    "Separation": _separation,
    "SourceSeparation": _source_separation,
    "CSP": _spatial_patterns,
    "TuckerFit": _tucker,
    "ParafacFit": _parafac,
}
