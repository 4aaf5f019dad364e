"""The fixed table of classes that a model file may name, and their modules.

The names are part of the format.
"""

from importlib import import_module
from typing import Any

CLASSES = {
    "AdapterBases": "applications.adapters.bases",
    "BlockCodec": "estimators.block_codec",
    "CodecModel": "applications.codec.model",
    "Side": "applications.completion.ratings.factors",
    "Ranking": "applications.completion.ratings.ranking",
    "Reranker": "applications.completion.ratings.reranking",
    "MatrixCompletion": "estimators.matrix_completion",
    "Scaling": "applications.completion.scaling",
    "Imputer": "estimators.imputer",
    "TableModel": "applications.completion.tables.table_model",
    "ColumnPosterior": "applications.completion.tables.factor_model",
    "GaussianMixture": "applications.completion.tables.conditionals",
    "LagAnalysis": "estimators.lag_analysis",
    "Peak": "applications.lags.lines",
    "Resonance": "applications.lags.resonances",
    "Documents": "applications.search.documents",
    "ImageSearch": "estimators.search",
    "LatentSpace": "applications.search.latent",
    "LSA": "estimators.search",
    "Vocabulary": "applications.search.vocabulary",
    "Analyzer": "applications.search.words",
    "Separation": "applications.separation.separated",
    "SourceSeparation": "estimators.source_separation",
    "CSP": "estimators.csp",
    "TuckerFit": "basis.multiway.tucker.fit",
    "ParafacFit": "basis.multiway.parafac.fit",
    "Diagnosis": "basis.model.diagnosis",
    "SideDiagnosis": "basis.model.diagnosis",
    "FitRecord": "basis.model.judging.record",
    "Mean": "basis.model.means",
    "RefinedBasis": "basis.refine.refined_basis",
    "Basis": "basis.model.basis",
    "Scatter": "basis.model.scatter",
    "Labels": "engine.labels.axis",
    "CommonSVD": "estimators.common_svd",
    "KernelPCA": "estimators.kernel_pca",
    "BasisMixture": "estimators.mixture",
    "PCA": "estimators.pca",
    "KernelComponents": "linalg.kernel_pca.fitted_components",
    "FeatureKernel": "linalg.kernel_pca.features",
    "FarGaussian": "linalg.kernel_pca.gaussians",
    "FlatGaussian": "linalg.kernel_pca.gaussians",
    "Expansion": "linalg.kernel_pca.functions",
    "Kernel": "linalg.kernel_pca.functions",
    "Preimage": "linalg.kernel_pca.preimages",
    "Principal": "linalg.pca.principal",
    "Standardizing": "linalg.pca.tables.standardizing",
    "TruncatedSVD": "estimators.truncated_svd",
    "LeastSquares": "linalg.regression.fit",
    "Uncertainty": "linalg.regression.uncertainty",
}

# The plain classes beneath the applications' estimators, as (module, class). A file
# names the estimator, whichever of the two wrote it.
PLAIN_CLASSES = {
    "BlockCodec": ("applications.codec.block_codec", "ImageCodec"),
    "ImageSearch": ("applications.search.images", "ImageIndex"),
    "LagAnalysis": ("applications.lags.analysis", "LagModel"),
    "LSA": ("applications.search.text", "TextIndex"),
    "MatrixCompletion": (
        "applications.completion.ratings.matrix_completion",
        "RatingModel",
    ),
}
_PUBLIC_NAMES = {place: name for name, place in PLAIN_CLASSES.items()}


def stored_name(kind: type) -> str:
    """The name by which files and messages know a class."""
    return _PUBLIC_NAMES.get(_place(kind), kind.__name__)


def is_storable(kind: type) -> bool:
    """Whether this very class is in the tables. A user's subclass is not."""
    module, name = _place(kind)
    return CLASSES.get(name) == module or (module, name) in _PUBLIC_NAMES


def plain_class(name: str) -> Any:
    """The class for a stored name, without scikit-learn if there is such a one."""
    module, own_name = PLAIN_CLASSES.get(name, (CLASSES[name], name))
    return _imported(module, own_name)


def as_public(model: Any) -> Any:
    """The estimator with the state of a plain model. Any other model is returned."""
    name = _PUBLIC_NAMES.get(_place(type(model)))
    if name is None:
        return model
    estimator = _imported(CLASSES[name], name)()
    vars(estimator).update(vars(model))
    return estimator


def _place(kind: type) -> tuple[str, str]:
    return kind.__module__.removeprefix("commonsvd."), kind.__name__


def _imported(module: str, name: str) -> Any:
    return getattr(import_module(f"commonsvd.{module}"), name)
