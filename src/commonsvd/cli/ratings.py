"""`commonsvd ratings`: fit, predict, recommend, and list similar items."""

import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import OptionalOutput, Output, Seed, check_model_path
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, table_rows
from commonsvd.errors import AccuracyWarning, InputError

app = group("Predict ratings and recommend items.")

Model = Annotated[Path, Argument(help="A model from `ratings fit`.")]
Top = Annotated[int, Option("--top", "-k", help="The length of a list.")]
Titles = Annotated[Path | None, Option(help="A table of item ids and titles.")]

_SCORED_LENGTH = 10  # of the lists in which held-out pairs are looked for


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


def _quietly() -> Any:
    """The report says when a user is unseen or the model is of events."""
    return warnings.catch_warnings(action="ignore", category=AccuracyWarning)


def _fold_in(model: Any, path: Path, reading: Reading) -> Report:
    """Add a table of further ratings to the model, and report how it was read."""
    from commonsvd.cli.inputs.ratings import read_ratings

    ratings = read_ratings(path, _names(model), **reading)
    if ratings.values is None and not _has_one_rating(model):
        raise InputError(
            f"{path} has no ratings, and the model was fitted to ratings: add a column "
            "of them"
        )
    values: Any = ratings.values
    if values is None and not model.events_:
        values = [model.scaling_.low] * len(ratings.pairs)
    model.fold_in(_in_order(ratings.pairs), values)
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
    counts: Annotated[
        bool,
        Option("--counts", help="The third column counts events, such as purchases."),
    ] = False,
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
        Option(help="Judge the model on a held-out tenth, which takes a second fit."),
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
    if ratings.values is None:
        notes.append(
            "no column holds ratings, so the rows are fitted as events, for "
            "`ratings recommend`"
        )
    choice: Any = method  # any text so far; fitting checks it
    model = RatingModel(
        rank, method=choice, counts=counts, max_iter=max_iter, random_state=seed
    )
    model.fit(pairs, ratings.values)
    del pairs, ratings  # frees the table before the second fit
    scores = {}
    if validate and model.history_.nnz > 1:
        scores = model._held_out(_SCORED_LENGTH)
    save(model, output)
    return {
        "columns": columns,
        "ratings": model.history_.nnz,
        "events": model.history_.data.sum() if model.events_ else None,
        "dropped_as_missing": None if reading["missing"] is None else dropped,
        "repeats": model.n_repeats_,
        "users": len(model.users_),
        "items": len(model.items_),
        "range": [model.scaling_.low, model.scaling_.high],
        "method": None if model.events_ else method,
        "rank": model.rank_,
        "held_out_rmse": scores.get("model"),
        "biases_only_rmse": scores.get("biases"),
        "held_out_recall_at_10": scores.get("recall"),
        "popularity_recall_at_10": scores.get("popular_recall"),
        "held_out_ndcg_at_10": scores.get("ndcg"),
        "popularity_ndcg_at_10": scores.get("popular_ndcg"),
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
    with _quietly():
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
    reading: Reading,
    users: Annotated[
        list[str] | None,
        Argument(help="The users' ids. An unseen user gets the most rated items."),
    ] = None,
    everyone: Annotated[
        bool, Option("--all", help="Write the lists of all users to --output.")
    ] = False,
    top: Top = 10,
    titles: Titles = None,
    fold_in: Annotated[
        Path | None, Option(help="A table of further ratings, such as a new user's.")
    ] = None,
    output: OptionalOutput = None,
) -> Report:
    """List the items that users are most likely to want, without those that they have
    already chosen.
    """
    if bool(users) == everyone:
        raise InputError("give either the ids of users, or --all")
    if everyone and not output:
        raise InputError("--all writes a file: name it with --output")
    _check_table(output)
    fitted = _load(model)
    folded: Report = {"fold_in_columns": None, "dropped_as_missing": None}
    if fold_in:
        folded = _fold_in(fitted, fold_in, reading)
    if users and len(users) == 1:
        table, facts = _list_of_one(fitted, users[0], top)
    else:
        table, facts = _lists_of_many(fitted, users or fitted.users_, top)
    table = _with_titles(table, titles, fitted, reading)
    _write(output, table)
    is_listed = "user" in facts or not output
    return {
        **facts,
        **folded,
        "output": output,
        "notes": None if fitted.events_ else _notes_on(fitted) or None,
        "items": table_rows(table) if is_listed else None,
    }


def _list_of_one(model: Any, user: str, top: int) -> tuple[dict[str, Any], Report]:
    """Without pandas, whose import takes longer than all the rest."""
    with _quietly():
        items, predicted, std = model.recommend(user, top, return_ratings=True)
    table = {"item": items}
    if not model.events_:
        table |= {"prediction": predicted.tolist(), "std": std.tolist()}
    is_known = model.knows_user(user)
    basis = "taste" if is_known else "popularity, because the user is unseen"
    return table, {"user": user, "ranked_by": basis}


def _lists_of_many(model: Any, users: Any, top: int) -> tuple[dict[str, Any], Report]:
    with _quietly():
        frame = model.recommend_table(users, top)
    unseen = sum(not model.knows_user(user) for user in users)
    facts = {"users": len(users), "unseen_users": unseen, "recommendations": len(frame)}
    return {name: frame[name].to_numpy() for name in frame}, facts


@command(app)
@reading_options("header", "separator", "encoding")
def similar(
    model: Model,
    item: Annotated[str, Argument(help="The item's id.")],
    reading: Reading,
    top: Top = 10,
    titles: Titles = None,
    output: OptionalOutput = None,
) -> Report:
    """List the items that the same users choose."""
    _check_table(output)
    fitted = _load(model)
    items, similarities = fitted.similar_items(item, top, return_similarity=True)
    table = {"item": items, "similarity": similarities.tolist()}
    table = _with_titles(table, titles, fitted, reading)
    _write(output, table)
    return {"item": item, "output": output, "items": table_rows(table)}


def _with_titles(
    table: dict[str, Any], path: Path | None, model: Any, reading: Reading
) -> dict[str, Any]:
    """With a column of titles after that of the items."""
    if not path:
        return table
    from commonsvd.applications.completion.ratings.observations import id_key
    from commonsvd.cli.inputs.ratings import read_titles

    names = read_titles(path, model.knows_item, _names(model), **reading)
    titles = [names.get(id_key(item), "") for item in table["item"]]
    columns = list(table.items())
    columns.insert(list(table).index("item") + 1, ("title", titles))
    return dict(columns)


def _check_table(output: Path | None) -> None:
    if output:
        from commonsvd.io.output.writing import check_output

        check_output(output, "table")


def _write(output: Path | None, table: dict[str, Any]) -> None:
    if output:
        from commonsvd.io.output.writing import write_table

        write_table(output, table)
