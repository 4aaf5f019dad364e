CLASSES = {"LagAnalysis": "applications.lags.analysis", "Peak": "applications.lags.lines"}
