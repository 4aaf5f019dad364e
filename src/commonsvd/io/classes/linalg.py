CLASSES = {"PCA": "estimators.pca", "KernelPCA": "estimators.kernel_pca"}
