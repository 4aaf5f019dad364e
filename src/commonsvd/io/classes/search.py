CLASSES = {
    "LSA": "applications.search.text",
    "ImageSearch": "applications.search.images",
    "Analyzer": "applications.search.words",
    "Documents": "applications.search.documents",
    "LatentSpace": "applications.search.latent",
    "Vocabulary": "applications.search.vocabulary",
}
