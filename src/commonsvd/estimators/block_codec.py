"""The image codec as a scikit-learn estimator."""

from typing import ClassVar

from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from commonsvd.applications.codec.block_codec import ImageCodec
from commonsvd.estimators.applications import ApplicationEstimator


class BlockCodec(ImageCodec, ApplicationEstimator):
    """A lossy image codec that learns several bases for 8×8 blocks.

    It picks one basis for each block. One model serves every quantiser step, for grey
    and colour images of 8 or 16 bits.

    Parameters
    ----------
    basis : {"learned", "dct"}, default "learned"
        "dct" gives the same coder, trained alike, with the DCT as the basis of every
        class.
    n_bases : int, optional
        How many classes of blocks to learn, up to 256. By default 64, or fewer if
        there is little data.
    max_iter : int, default 15
        Rounds of training. Each codes a fresh sample of the images and improves the
        model.
    random_state : int, Generator or None, default 0
        Seed of those samples.

    Attributes
    ----------
    model_ : CodecModel
        The learned arrays. `model_.fingerprint` is the four bytes by which a coded
        image names its model.
    trained_on_ : ndarray of shape (n_images,)
        A hash of each training image, by which a comparison leaves those out.

    Examples
    --------
    >>> from skimage import data
    >>> codec = BlockCodec(max_iter=3).fit([data.coins()[:128, :128]])
    >>> codec.decode(codec.encode(data.camera()[:50, :70], step=20)).shape
    (50, 70)
    """

    # To scikit-learn's routing, any argument but X and y would be metadata.
    __metadata_request__fit: ClassVar = {"images": UNUSED}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags
