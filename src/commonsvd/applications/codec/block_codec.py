"""The codec as users meet it."""

from typing import Any, Self

import numpy as np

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

DEFAULT_STEP = 20.0


class ImageCodec(ApplicationModel):
    """The codec without scikit-learn. `commonsvd.BlockCodec` documents it."""

    _stored = ("model_", "trained_on_")

    def __init__(
        self,
        basis: str = "learned",
        *,
        n_bases: int | None = None,
        max_iter: int = 15,
        random_state: int | None = 0,
    ) -> None:
        self.basis = basis
        self.n_bases = n_bases
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, images: Any, y: None = None) -> Self:
        """Learn from images like those that will be coded.

        Args:
            images: A list of images, which may differ in size, depth and channels, or an array of them.
            y: Ignored.
        """
        from commonsvd.applications.codec.training import train

        learned = check_choice(self.basis, "basis", ("learned", "dct")) == "learned"
        classes = (
            None
            if self.n_bases is None
            else check_count(self.n_bases, "n_bases", most=MOST_CLASSES)
        )
        rounds = check_count(self.max_iter, "max_iter", least=2)
        rng = check_seed(self.random_state)
        pictures = as_pictures(images)
        self.model_ = train(pictures, learned, classes, rounds, rng)
        self.trained_on_ = np.unique([picture.signature for picture in pictures])
        return self

    def encode(
        self, image: Any, step: float | None = None, *, psnr: float | None = None
    ) -> bytes:
        """Compress an image.

        Args:
            image: Whole numbers of 8 or 16 bits, as (rows, columns) or (rows, columns, 1 to 4 channels).
            step: The quantiser's step in grey levels; 20 by default. At 1/16 or less the image is kept exactly.
            psnr: In place of a step, the PSNR in dB that the decoded image must reach. Takes about four times as long.
        """
        model, picture = self._model(), as_picture(image)
        if psnr is None:
            return coding.encode(
                model,
                picture,
                check_positive(DEFAULT_STEP if step is None else step, "step"),
            )[0]
        if step is not None:
            raise InputError(
                "both a step and a PSNR are given, and each sets the other: give one"
            )
        return coding.encode_to_psnr(model, picture, check_positive(psnr, "psnr"))[0]

    def decode(self, data: bytes) -> np.ndarray:
        """The image, with its shape and dtype. A damaged file, or one made by another model, raises InputError.

        Args:
            data: What `encode` returned.
        """
        return coding.decode(self._model(), data)

    @property
    def bases_(self) -> np.ndarray:
        """The basis blocks, as (classes, 64, 8, 8), the most used of each class first."""
        return self._model().bases.astype(np.float32).reshape(-1, 64, 8, 8)

    def _model(self) -> CodecModel:
        check_is_fitted(self)
        if not isinstance(self.model_, CodecModel):
            raise InputError(
                "this BlockCodec holds no model, so its file is damaged: restore it or fit again"
            )
        return self.model_
