CLASSES = {
    "MatrixCompletion": "applications.completion.ratings",
    "Ranking": "applications.completion.ranking",
    "Scaling": "applications.completion.scaling",
    "Side": "applications.completion.factors",
}
