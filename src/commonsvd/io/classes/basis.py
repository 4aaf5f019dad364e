CLASSES = {"Basis": "basis.result", "CommonSVD": "estimators.common_svd"}
