"""The matrices of a container that names them."""

from collections.abc import Mapping
from typing import Any

from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import Labelled, holds_containers, labels_of


def named_items(data: Any) -> tuple[Any, Labels | None]:
    """Those of a dictionary, a Series or a labelled list as a list, and their names.

    Anything else comes back as it is.
    """
    if isinstance(data, Mapping):
        return list(data.values()), Labels(list(data))
    if holds_containers(data):
        return list(data), labels_of(data)[0]
    if not isinstance(data, Labelled) or not isinstance(data.values, list):
        return data, None
    names, *axes = data.axis_labels or (None,)
    if any(axes):
        return [Labelled(item, tuple(axes)) for item in data.values], names
    return data.values, names
