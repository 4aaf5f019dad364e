CLASSES = {"LSA": "applications.search.text", "ImageSearch": "applications.search.images"}
