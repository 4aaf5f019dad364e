CLASSES = {"LagAnalysis": "applications.lags.analysis"}
