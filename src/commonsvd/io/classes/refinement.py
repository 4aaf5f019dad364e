CLASSES = {"BasisMixture": "estimators.mixture", "RefinedBasis": "basis.refined"}
