"""A pytest plugin that puts our classes in the place of those of scikit-learn."""

import sklearn.decomposition

import commonsvd as cs

sklearn.decomposition.PCA = cs.PCA
sklearn.decomposition.TruncatedSVD = cs.TruncatedSVD
