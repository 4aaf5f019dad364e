CLASSES = {
    "Basis": "basis.result",
    "CommonSVD": "estimators.common_svd",
    "Diagnosis": "basis.diagnosis",
    "Mean": "basis.means",
    "Scatter": "basis.scatter",
    "SideDiagnosis": "basis.diagnosis",
}
