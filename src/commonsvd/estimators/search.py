"""Text and image search as scikit-learn transformers."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from commonsvd.applications.estimator import check_is_fitted
from commonsvd.applications.search.images import ImageIndex
from commonsvd.applications.search.text import TextIndex
from commonsvd.estimators.applications import ApplicationEstimator
from commonsvd.types import Data, FloatArray

# `set_output` acts only on methods that a subclass of TransformerMixin itself defines,
# so `transform` and `fit_transform` stand here and not in the plain classes.


class LSA(
    TextIndex, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ApplicationEstimator
):
    """Search and clustering of texts by their subjects as well as their exact words.

    The textbook method is `LSA(k, weighting="binary", center=True, blend=0)`.

    Parameters
    ----------
    n_components : int, optional
        The rank of the SVD. By default it suits the corpus, and the later components
        fade out.
    weighting : {"log-entropy", "tf-idf", "count", "binary"}, default "log-entropy"
        How the counts of terms are weighted.
    center : bool, default False
        Subtract the mean document first.
    blend : float, default 0.2
        BM25's share of the score, from 0 to 1; more for a query that the components
        hardly reach. Above 0, BM25's best matches also steer the query's vector.
    language : str or None, default "auto"
        A Snowball language such as "german", None for no language, or "auto" for one
        in each script.
    stem : bool, default True
        Reduce words to their stems.
    stop_words : bool or sequence of str, default True
        Drop the language's function words; or a list of your own.
    min_documents : int, default 1
        Leave words that fewer documents hold out of the SVD. BM25 still finds them.

    Attributes
    ----------
    vectors_ : ndarray of shape (n_documents, n_components)
        A row of length one for each document; zero for an empty one.
    documents_ : sequence of str
        The texts, kept for the snippets.

    Examples
    --------
    >>> index = LSA().fit(["Cats chase mice.", "Banks lend money.", "The cat sleeps."])
    >>> index.search("lending", k=1)[0].snippet
    'Banks lend money.'
    """

    # To scikit-learn's routing, any argument but X and y would be metadata.
    __metadata_request__fit: ClassVar = {"texts": UNUSED}
    __metadata_request__transform: ClassVar = {"texts": UNUSED}

    def transform(self, texts: Data, /) -> FloatArray:
        """The coordinates of each text along the components.

        Parameters
        ----------
        texts : str or iterable of str
            One text or several.

        Returns
        -------
        ndarray of shape (n_texts, n_components)
        """
        check_is_fitted(self)
        return self.space_.coordinates(self._count(self._take(texts)))

    def fit_transform(
        self, texts: Data, /, y: object = None, *, names: Iterable[Any] | None = None
    ) -> FloatArray:
        """`fit`, then `transform`, with one reading of the texts.

        Parameters
        ----------
        texts, y, names
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_documents, n_components)
        """
        self.fit(texts, names=names)
        return self.space_.coordinates(self._document_counts())

    @property
    def _n_features_out(self) -> int:
        return self.vectors_.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags


class ImageSearch(
    ImageIndex, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ApplicationEstimator
):
    """Finds and clusters images that look alike pixel for pixel.

    Their subjects must therefore be aligned. Images of any size and depth are turned
    to grey, stretched to one shape and compared by the cosine of their centred
    coefficients.

    Parameters
    ----------
    n_components : int or (int, int), optional
        For "common", the basis vectors on each side: one count or a pair, by default
        12×12. For "eigenimages", their number, by default 100. The defaults shrink to
        what the images allow.
    method : {"common", "eigenimages"}, default "common"
        A common basis is far smaller and quicker to learn.
    shape : (int, int), optional
        (height, width) at which images are compared. By default the median, at most
        128 a side.
    shift : float, default 0.025
        A query is also tried this share of a side away, in eight directions. 0
        compares it only in place.

    Attributes
    ----------
    vectors_ : ndarray of shape (n_images, n_coefficients)
        A row of length one for each image.
    shape_ : (int, int)
        The shape at which images are compared.
    factors_ : tuple of ndarray
        U and V of the common basis, or one matrix with a flattened eigenimage in each
        column.
    offset_ : ndarray of shape (n_coefficients,)
        The coefficients of the mean image.

    Examples
    --------
    >>> import numpy as np
    >>> images = np.random.default_rng(0).random((20, 16, 16))
    >>> ImageSearch().fit(images).search(images[7] * 255, k=1)[0].index
    7
    """

    __metadata_request__fit: ClassVar = {"images": UNUSED}
    __metadata_request__transform: ClassVar = {"images": UNUSED}

    def transform(self, images: Data, /) -> FloatArray:
        """The centred coefficients of each image.

        Parameters
        ----------
        images : array_like of shape (n_images, height, width), or list
            Images or their paths, of any sizes; or one image.

        Returns
        -------
        ndarray of shape (n_images, n_coefficients)
        """
        check_is_fitted(self)
        return self._coefficients(images)

    def fit_transform(
        self, images: Data, /, y: object = None, *, names: Iterable[Any] | None = None
    ) -> FloatArray:
        """`fit`, then `transform`.

        Parameters
        ----------
        images, y, names
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_images, n_coefficients)
        """
        if isinstance(images, Iterator):
            images = list(images)
        return self.fit(images, names=names)._coefficients(images)

    @property
    def _n_features_out(self) -> int:
        return self.vectors_.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
