"""The fixed table of classes that a model file may name: class name to module."""

from commonsvd.io.classes import basis, codec, completion, lags, linalg, refinement, search

CLASSES: dict[str, str] = {
    **basis.CLASSES, **refinement.CLASSES, **linalg.CLASSES, **codec.CLASSES, **lags.CLASSES, **search.CLASSES,
    **completion.CLASSES,
}  # fmt: skip
