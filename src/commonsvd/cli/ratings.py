"""commonsvd ratings fit | predict | recommend."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import OptionalOutput, Output, Seed, check_model_path
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report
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
    return list(getattr(model, "feature_names_in_", ()))


def _in_order(pairs: Any) -> Any:
    """Columns whose roles are settled, so that the model does not choose among them by name again."""
    return pairs.set_axis([0, 1], axis=1)


def _has_one_rating(model: Any) -> bool:
    return bool(model.scaling_.low == model.scaling_.high)


def _notes_on(model: Any) -> list[str]:
    if not _has_one_rating(model):
        return []
    return [
        "the model was fitted to events or equal ratings: its predictions say nothing, but its lists do"
    ]


def _values(ratings: Any, event: float) -> Any:
    import numpy as np

    return (
        np.full(len(ratings.pairs), event) if ratings.values is None else ratings.values
    )


def _fold_in(model: Any, ratings: Any, path: Path) -> None:
    if ratings.values is None and not _has_one_rating(model):
        raise InputError(
            f"{path} has no ratings, and the model was fitted to ratings: add a column of them"
        )
    model.fold_in(_in_order(ratings.pairs), _values(ratings, model.scaling_.low))


@command(app)
@reading_options()
def fit(
    data: Annotated[
        Path,
        Argument(
            help="A table of user, item and, unless it lists events, rating. --columns gives them in order."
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
    """Fit a model to ratings, or to events such as clicks. The file that it writes holds every user's ratings."""
    from commonsvd.applications.completion.ratings.matrix_completion import (
        RatingModel,
    )
    from commonsvd.cli.inputs.ratings import read_ratings
    from commonsvd.io.stored.models import save

    check_model_path(output)
    ratings = read_ratings(data, **reading)
    columns, dropped, notes = (
        ratings.columns,
        ratings.dropped,
        list(ratings.pairs.attrs["notes"]),
    )
    pairs = ratings.pairs if ratings.pairs.attrs["header"] else _in_order(ratings.pairs)
    events = ratings.values is None
    model = RatingModel(rank, method=method, max_iter=max_iter, random_state=seed)  # type: ignore[arg-type]
    with warnings.catch_warnings():
        if events:
            notes.append(
                "no column holds ratings, so the rows are fitted as events, for `ratings recommend`"
            )
            warnings.filterwarnings(
                "ignore", ".* repeat a pair"
            )  # as events do; the report counts them
        model.fit(pairs, _values(ratings, 1.0))
    del pairs, ratings
    errors = (
        model.held_out_errors()
        if validate and not events and model.history_.nnz > 1
        else {}
    )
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
    """Predict ratings, each with its standard deviation. Unseen users and items are flagged."""
    import pandas as pd

    from commonsvd.cli.inputs.ratings import read_pairs
    from commonsvd.io.output.writing import write_table

    if [user is None, item is None] != [pairs is not None] * 2:
        raise InputError("give either a table of pairs, or both --user and --item")
    fitted = _load(model)
    if pairs is None:
        asked = pd.DataFrame([[user, item]])
    else:
        asked = read_pairs(
            pairs,
            lambda id_: fitted.knows_user(id_) or fitted.knows_item(id_),
            _names(fitted),
            **reading,
        )
    table = pd.concat(
        [
            asked.set_axis(["user", "item"], axis=1),
            fitted.predict_table(_in_order(asked)),
        ],
        axis=1,
    )
    if output:
        write_table(output, table)
    return {
        "columns": pairs and dict(zip(("user", "item"), asked.columns, strict=True)),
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
    """List the items that a user is most likely to want, without those already rated."""
    from commonsvd.applications.completion.ratings.observations import id_key
    from commonsvd.errors import AccuracyWarning

    fitted = _load(model)
    if (
        fold_in or titles or output
    ):  # these import pandas, which takes longer than all the rest
        from commonsvd.cli.inputs.ratings import read_ratings, read_titles
        from commonsvd.io.output.writing import write_table
    if fold_in:
        ratings = read_ratings(fold_in, _names(fitted), **reading)
        _fold_in(fitted, ratings, fold_in)
    with warnings.catch_warnings(
        action="ignore", category=AccuracyWarning
    ):  # the report says it
        items, predicted, std = fitted.recommend(user, top, return_ratings=True)
    table = {"item": items}
    if titles:
        names = read_titles(titles, fitted.knows_item, _names(fitted), **reading)
        table["title"] = [names.get(id_key(item), "") for item in items]
    table |= {"prediction": predicted.tolist(), "std": std.tolist()}
    if output:
        write_table(output, table)
    return {
        "user": user,
        "fold_in_columns": fold_in and ratings.columns,
        "dropped_as_missing": ratings.dropped
        if fold_in and reading["missing"] is not None
        else None,
        "ranked_by": "taste"
        if fitted.knows_user(user)
        else "popularity, because the user is unseen",
        "output": output,
        "notes": _notes_on(fitted) or None,
        "items": [
            dict(zip(table, row, strict=True))
            for row in zip(*table.values(), strict=True)
        ],
    }
