"""Data from files as the engine's sources."""

from typing import Any

from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.sources.cluster import on_workers
from commonsvd.engine.sources.inputs import as_source


def source_of(
    data: Any, name: str, scheduler: str | None, allow_complex: bool = False
) -> Any:
    """A source with the data's labels. A cluster's workers read it for themselves."""
    values = unwrapped(data, name)
    ndim = len(values.shape)
    if scheduler:
        values = on_workers(values)
    source = as_source(values, name, ndim, allow_complex=allow_complex)
    source.labels = labels_of(data)
    return source
