"""`commonsvd ratings`: fit, predict and recommend."""

import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import OptionalOutput, Output, Seed, check_model_path
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, table_rows
from commonsvd.errors import InputError

app = group("Predict ratings and recommend items.")

Model = Annotated[Path, Argument(help="A model from `ratings fit`.")]


def _load(path: Path) -> Any:
    from commonsvd.applications.completion.ratings.matrix_completion import (
        RatingModel,
    )
    from commonsvd.io.stored.models import load_as

    return load_as(path, RatingModel)


def _names(model: Any) -> list[str]:
    """The names that the user and item columns had when the model was fitted."""
    return list(getattr(model, "feature_names_in_", ()))


def _knows(model: Any, name: Any) -> bool:
    return model.knows_user(name) or model.knows_item(name)


def _in_order(pairs: Any) -> Any:
    """Columns without names, so that the model takes their roles as settled."""
    return pairs.set_axis([0, 1], axis=1)


def _has_one_rating(model: Any) -> bool:
    return bool(model.scaling_.low == model.scaling_.high)


def _notes_on(model: Any) -> list[str]:
    if not _has_one_rating(model):
        return []
    return [
        "the model was fitted to events or equal ratings: its predictions say nothing, "
        "but its lists do"
    ]


def _values(ratings: Any, event: float) -> Any:
    """The ratings, or the value `event` for each row of a table that has none."""
    import numpy as np

    if ratings.values is None:
        return np.full(len(ratings.pairs), event)
    return ratings.values


def _fold_in(model: Any, path: Path, reading: Reading) -> Report:
    """Add a table of further ratings to the model, and report how it was read."""
    from commonsvd.cli.inputs.ratings import read_ratings

    ratings = read_ratings(path, _names(model), **reading)
    if ratings.values is None and not _has_one_rating(model):
        raise InputError(
            f"{path} has no ratings, and the model was fitted to ratings: add a column "
            "of them"
        )
    model.fold_in(_in_order(ratings.pairs), _values(ratings, model.scaling_.low))
    return {
        "fold_in_columns": ratings.columns,
        "dropped_as_missing": None if reading["missing"] is None else ratings.dropped,
    }


@command(app)
@reading_options()
def fit(
    data: Annotated[
        Path,
        Argument(
            help="A table of user, item and, unless it lists events, rating. --columns "
            "gives them in order."
        ),
    ],
    output: Output,
    reading: Reading,
    method: Annotated[
        str, Option(help="bayes, svd (fill and truncate) or gradient.")
    ] = "bayes",
    rank: Annotated[
        int | None,
        Option(
            "--rank", "-k", help="Factors for each user and item. Chosen by default."
        ),
    ] = None,
    max_iter: Annotated[
        int | None,
        Option(help="Sweeps of bayes, or the most passes of the other methods."),
    ] = None,
    validate: Annotated[
        bool,
        Option(help="Measure the error on a held-out tenth, which takes a second fit."),
    ] = True,
    seed: Seed = 0,
) -> Report:
    """Fit a model to ratings, or to events such as clicks. The file that it writes
    holds every user's ratings.
    """
    from commonsvd.applications.completion.ratings.matrix_completion import (
        RatingModel,
    )
    from commonsvd.cli.inputs.ratings import read_ratings
    from commonsvd.io.stored.models import save

    check_model_path(output)
    ratings = read_ratings(data, **reading)
    columns = ratings.columns
    dropped = ratings.dropped
    notes = list(ratings.pairs.attrs["notes"])
    pairs = ratings.pairs if ratings.pairs.attrs["header"] else _in_order(ratings.pairs)
    events = ratings.values is None
    choice: Any = method  # any text so far; fitting checks it
    model = RatingModel(rank, method=choice, max_iter=max_iter, random_state=seed)
    with warnings.catch_warnings():
        if events:
            notes.append(
                "no column holds ratings, so the rows are fitted as events, for "
                "`ratings recommend`"
            )
            # Events do repeat, and the report counts them.
            warnings.filterwarnings("ignore", ".* repeat a pair")
        model.fit(pairs, _values(ratings, 1.0))
    del pairs, ratings  # frees the table before the second fit
    errors = {}
    if validate and not events and model.history_.nnz > 1:
        errors = model.held_out_errors()
    save(model, output)
    return {
        "columns": columns,
        "ratings": model.history_.nnz,
        "dropped_as_missing": None if reading["missing"] is None else dropped,
        "repeats": model.n_repeats_,
        "users": len(model.users_),
        "items": len(model.items_),
        "range": [model.scaling_.low, model.scaling_.high],
        "method": method,
        "rank": model.rank_,
        "held_out_rmse": errors.get("model"),
        "biases_only_rmse": errors.get("biases"),
        "output": output,
        "notes": notes or None,
    }


@command(app)
@reading_options("key", "columns", "header", "separator", "encoding", "skip")
def predict(
    model: Model,
    reading: Reading,
    pairs: Annotated[
        Path | None, Argument(help="A table of user and item ids.")
    ] = None,
    user: Annotated[
        str | None, Option(help="One user's id, in place of a table.")
    ] = None,
    item: Annotated[
        str | None, Option(help="One item's id, in place of a table.")
    ] = None,
    output: OptionalOutput = None,
) -> Report:
    """Predict ratings, each with its standard deviation. Unseen users and items are
    flagged.
    """
    import pandas as pd

    from commonsvd.cli.inputs.ratings import read_pairs
    from commonsvd.io.output.writing import write_table

    if pairs is None:
        is_clear = user is not None and item is not None
    else:
        is_clear = user is None and item is None
    if not is_clear:
        raise InputError("give either a table of pairs, or both --user and --item")
    fitted = _load(model)
    if pairs is None:
        asked = pd.DataFrame([[user, item]])
        columns = None
    else:
        asked = read_pairs(pairs, partial(_knows, fitted), _names(fitted), **reading)
        columns = dict(zip(("user", "item"), asked.columns, strict=True))
    ids = asked.set_axis(["user", "item"], axis=1)
    predictions = fitted.predict_table(_in_order(asked))
    table = pd.concat([ids, predictions], axis=1)
    if output:
        write_table(output, table)
    return {
        "columns": columns,
        "pairs": len(table),
        "with_unseen_user": table["unseen_user"].sum(),
        "with_unseen_item": table["unseen_item"].sum(),
        "output": output,
        "notes": [*asked.attrs.get("notes", ()), *_notes_on(fitted)] or None,
        "predictions": None if output else table.to_dict("records"),
    }


@command(app)
@reading_options("header", "separator", "decimal", "encoding", "missing")
def recommend(
    model: Model,
    user: Annotated[
        str, Argument(help="The user's id. An unseen user gets the most rated items.")
    ],
    reading: Reading,
    top: Annotated[int, Option("--top", "-k", help="The length of the list.")] = 10,
    titles: Annotated[
        Path | None, Option(help="A table of item ids and titles.")
    ] = None,
    fold_in: Annotated[
        Path | None, Option(help="A table of further ratings, such as a new user's.")
    ] = None,
    output: OptionalOutput = None,
) -> Report:
    """List the items that a user is most likely to want, without those already
    rated.
    """
    # The readers and the writer import pandas, which takes longer than all the rest.
    # So each is imported only where it is needed.
    from commonsvd.applications.completion.ratings.observations import id_key
    from commonsvd.errors import AccuracyWarning

    fitted = _load(model)
    folded: Report = {"fold_in_columns": None, "dropped_as_missing": None}
    if fold_in:
        folded = _fold_in(fitted, fold_in, reading)
    # The report says when the user is unseen, so no warning is needed.
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        items, predicted, std = fitted.recommend(user, top, return_ratings=True)
    table = {"item": items}
    if titles:
        from commonsvd.cli.inputs.ratings import read_titles

        names = read_titles(titles, fitted.knows_item, _names(fitted), **reading)
        table["title"] = [names.get(id_key(item), "") for item in items]
    table["prediction"] = predicted.tolist()
    table["std"] = std.tolist()
    if output:
        from commonsvd.io.output.writing import write_table

        write_table(output, table)
    is_known = fitted.knows_user(user)
    return {
        "user": user,
        **folded,
        "ranked_by": "taste" if is_known else "popularity, because the user is unseen",
        "output": output,
        "notes": _notes_on(fitted) or None,
        "items": table_rows(table),
    }
