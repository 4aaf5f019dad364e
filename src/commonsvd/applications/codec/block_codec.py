"""The codec as one object: training, encoding and decoding."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from commonsvd.applications.codec import coding
from commonsvd.applications.codec.model import MOST_CLASSES, CodecModel
from commonsvd.applications.codec.pictures import as_picture, as_pictures
from commonsvd.applications.estimator import ApplicationModel, check_is_fitted
from commonsvd.engine.checks import (
    check_choice,
    check_count,
    check_positive,
    check_seed,
)
from commonsvd.errors import InputError
from commonsvd.types import FloatArray, RandomState

DEFAULT_STEP = 20.0  # grey levels of 255: plainly lossy, and still a good likeness


class ImageCodec(ApplicationModel):
    """The codec without scikit-learn. `commonsvd.BlockCodec` documents it."""

    model_: CodecModel
    trained_on_: NDArray[np.integer[Any]]

    _stored = ("model_", "trained_on_")

    def __init__(
        self,
        basis: Literal["learned", "dct"] = "learned",
        *,
        n_bases: int | None = None,
        max_iter: int = 15,
        random_state: RandomState = 0,
    ) -> None:
        self.basis = basis
        self.n_bases = n_bases
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, images: ArrayLike | Iterable[ArrayLike], y: object = None) -> Self:
        """Learn from images like those that will be coded.

        Parameters
        ----------
        images : list of array_like, or array_like of shape (n_images, rows, columns)
            The images of a list may differ in size, depth and channels.
        y : ignored

        Returns
        -------
        self

        Raises
        ------
        InputError
            If an image or a parameter cannot be used.
        """
        from commonsvd.applications.codec.training import train

        learned = check_choice(self.basis, "basis", ("learned", "dct")) == "learned"
        classes = None
        if self.n_bases is not None:
            classes = check_count(self.n_bases, "n_bases", most=MOST_CLASSES)
        rounds = check_count(self.max_iter, "max_iter", least=2)
        rng = check_seed(self.random_state)
        pictures = as_pictures(images)
        self.model_ = train(pictures, learned, classes, rounds, rng)
        self.trained_on_ = np.unique([picture.signature for picture in pictures])
        return self

    def encode(
        self, image: ArrayLike, step: float | None = None, *, psnr: float | None = None
    ) -> bytes:
        """Compress an image.

        Parameters
        ----------
        image : array_like of shape (rows, columns) or (rows, columns, channels)
            Whole numbers of 8 or 16 bits, in 1 to 4 channels.
        step : float, optional
            The quantiser's step in grey levels; 20 by default. At 1/16 or less the
            image is kept exactly.
        psnr : float, optional
            In place of a step, the PSNR in dB that the decoded image must reach. Takes
            about four times as long.

        Returns
        -------
        bytes
            The coded image, which only this model decodes.

        Raises
        ------
        InputError
            If the image cannot be coded, or both `step` and `psnr` are given.
        """
        model = self._model()
        picture = as_picture(image)
        if psnr is None:
            step = check_positive(DEFAULT_STEP if step is None else step, "step")
            return coding.encode(model, picture, step)[0]
        if step is not None:
            raise InputError(
                "both a step and a PSNR are given, and each sets the other: give one"
            )
        return coding.encode_to_psnr(model, picture, check_positive(psnr, "psnr"))[0]

    def decode(self, data: bytes) -> NDArray[np.integer[Any]]:
        """Decompress an image.

        Parameters
        ----------
        data : bytes
            What `encode` returned.

        Returns
        -------
        ndarray
            The image, with its shape and dtype.

        Raises
        ------
        InputError
            If the data are damaged, or were made by another model.
        """
        return coding.decode(self._model(), data)

    @property
    def bases_(self) -> FloatArray:
        """The basis blocks (classes, 64, 8, 8), the most used of each class first."""
        return self._model().bases.astype(np.float32).reshape(-1, 64, 8, 8)

    def _model(self) -> CodecModel:
        check_is_fitted(self)
        if not isinstance(self.model_, CodecModel):
            raise InputError(
                "this BlockCodec holds no model, so its file is damaged: "
                "restore it or fit again"
            )
        return self.model_
