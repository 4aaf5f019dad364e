CLASSES = {"BasisMixture": "estimators.mixture"}
