"""`commonsvd text`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli import search as shared
from commonsvd.cli.command import command, group
from commonsvd.cli.options import Output, Seed, check_model_path
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report

app = group("Search and cluster texts by latent semantic analysis.")

Column = Annotated[
    str | None,
    Option(
        "--column",
        "--columns",
        help="A table's text columns: names or numbers from 1, with commas.",
    ),
]


@command(app, "index")
@reading_options("key", "header", "separator", "encoding", "skip")
def make_index(
    sources: Annotated[
        list[Path],
        Argument(help="Text files, mail, folders of them, JSON Lines files or tables."),
    ],
    output: Output,
    reading: Reading,
    column: Column = None,
    names: Annotated[
        str | None,
        Option(help="The column that names each row. By default name, id or title."),
    ] = None,
    lines: Annotated[
        bool, Option("--lines", help="Each line of a text file is a document.")
    ] = False,
    rank: Annotated[
        int | None,
        Option(
            "--rank",
            "--components",
            "-k",
            help="Number of components. Suits the corpus by default.",
        ),
    ] = None,
    weighting: Annotated[
        str, Option(help="log-entropy, tf-idf, count or binary.")
    ] = "log-entropy",
    center: Annotated[
        bool, Option("--center", help="Subtract the mean document.")
    ] = False,
    blend: Annotated[
        float, Option(help="BM25's share of the score, from 0 to 1.")
    ] = 0.2,
    language: Annotated[
        str, Option(help="auto, none, or a Snowball language such as german.")
    ] = "auto",
    stem: Annotated[bool, Option(help="Reduce words to their stems.")] = True,
    stop_words: Annotated[
        bool, Option(help="Drop the language's function words.")
    ] = True,
    min_documents: Annotated[
        int, Option(help="Leave words that fewer documents hold out of the SVD.")
    ] = 1,
    topics: Annotated[
        int, Option(min=0, help="How many components to show by their words.")
    ] = 5,
    add: shared.Add = False,
) -> Report:
    """Index documents, and show their main topics."""
    import commonsvd as cs
    from commonsvd.applications.search.text import TextIndex
    from commonsvd.cli.inputs.corpora import read_corpus
    from commonsvd.cli.inputs.text_updates import record_sources, update_index
    from commonsvd.cli.inputs.updates import real_paths
    from commonsvd.io.stored.models import load_as

    check_model_path(output)
    corpus = read_corpus(
        sources, column=column, names=names, lines=lines, may_be_empty=add, **reading
    )
    changes = None
    if add:
        index = load_as(output, TextIndex)
        changes = update_index(index, corpus, sources, output)
    else:
        # The choices are any text so far. Fitting checks them.
        settings: dict[str, Any] = {
            "weighting": weighting,
            "center": center,
            "blend": blend,
            "min_documents": min_documents,
            "language": None if language == "none" else language.lower(),
            "stem": stem,
            "stop_words": stop_words,
        }
        index = TextIndex(rank, **settings)
        index.fit(corpus.texts, names=corpus.names)
        record_sources(index, real_paths(corpus.files), output)
    cs.save(index, output)
    shown = zip(index.singular_values_, index.topics()[:topics], strict=False)
    return {
        "documents": len(index.vectors_),
        "added": changes.added if changes else None,
        "removed": changes.removed if changes else None,
        "without_words": len(index.wordless_) or None,
        "terms": len(index.vocabulary_.terms),
        "stemmer": index.vocabulary_.analyzer.stemmer,
        "components": len(index.singular_values_),
        "notes": corpus.notes or None,
        "topics": [
            {"topic": k, "singular_value": value, "words": row}
            for k, (value, row) in enumerate(shown, 1)
        ],
    }


@command(app)
def search(
    index: shared.IndexFile,
    query: Annotated[list[str], Argument(help="Words to look for.")],
    top: shared.Top = 10,
    min_score: Annotated[
        float, Option(help="Leave out hits that score no more than this.")
    ] = 0.001,
) -> Report:
    """List the documents that best match a query."""
    from commonsvd.applications.search.text import TextIndex
    from commonsvd.io.stored.models import load_as

    hits = load_as(index, TextIndex).search(" ".join(query), top, min_score=min_score)
    rows = [
        {"name": hit.name, "score": round(hit.score, 4), "snippet": hit.snippet}
        for hit in hits
    ]
    return {"hits": rows, "reason": hits.reason}


@command(app)
def cluster(
    index: shared.IndexFile,
    clusters: shared.Clusters,
    method: shared.Method = "auto",
    metric: shared.Metric = "cosine",
    seed: Seed = 0,
    output: shared.Labels = None,
) -> Report:
    """Group the documents, and show the words of each group."""
    from commonsvd.applications.search.text import TextIndex
    from commonsvd.io.stored.models import load_as

    model: Any = load_as(index, TextIndex)  # it checks the method and the metric
    labels = model.cluster(clusters, method=method, metric=metric, random_state=seed)
    words = model.cluster_words(labels)
    return shared.cluster_report(model, labels, output, words=words)
