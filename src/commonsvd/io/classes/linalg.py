CLASSES = {
    "PCA": "estimators.pca",
    "Principal": "linalg.principal",
    "KernelPCA": "estimators.kernel_pca",
    "KernelComponents": "linalg.kernel_pca.components",
    "Kernel": "linalg.kernel_pca.functions",
    "Expansion": "linalg.kernel_pca.functions",
    "Preimage": "linalg.kernel_pca.preimages",
}
