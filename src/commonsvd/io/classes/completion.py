CLASSES = {"MatrixCompletion": "applications.completion.ratings"}
