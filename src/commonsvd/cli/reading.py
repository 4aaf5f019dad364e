"""The options that say how to read a file, added to a command in one line."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from commonsvd.cli import options
from commonsvd.cli.report import Report

Reading: TypeAlias = dict[str, Any]

_OPTIONS = {
    "key": options.Key,
    "columns": options.Columns,
    "header": options.Header,
    "separator": options.Separator,
    "decimal": options.Decimal,
    "encoding": options.Encoding,
    "missing": options.Missing,
    "skip": options.Skip,
    "summaries": options.Summaries,
}


def reading_options(
    *names: str, labels: bool = False
) -> Callable[[Callable[..., Report]], Callable[..., Report]]:
    """Replace a command's parameter `reading` by these options, or by all of them.

    `labels` adds --labels. The command receives their values as a dictionary.
    """
    chosen = {name: _OPTIONS[name] for name in names or _OPTIONS}
    if labels:
        chosen["labels"] = options.Labels

    def extend(function: Callable[..., Report]) -> Callable[..., Report]:
        @functools.wraps(function)
        def run(**given: Any) -> Report:
            reading = {name: given.pop(name, None) for name in chosen}
            return function(reading=reading, **given)

        own = dict(inspect.signature(function).parameters)
        del own["reading"]
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                annotation=chosen[name],
                default=None,
            )
            for name in chosen
        ]
        signature = inspect.Signature([*own.values(), *added])
        run.__signature__ = signature  # type: ignore[attr-defined]
        return run

    return extend
