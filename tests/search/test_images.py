from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

import commonsvd as cs

METHODS = ["common", "eigenimages"]


@pytest.fixture(scope="module")
def images():
    """Six noisy copies of each of five smooth patterns; image k shows pattern k % 5."""
    rng = np.random.default_rng(0)
    patterns = gaussian_filter(rng.normal(size=(5, 24, 20)), (0, 2, 2))
    noisy = (
        (128 + 200 * np.tile(patterns, (6, 1, 1)) + rng.normal(0, 8, (30, 24, 20)))
        .clip(0, 255)
        .round()
    )
    noisy.flags.writeable = False
    return noisy


def test_both_methods_match_plain_linear_algebra(images):
    rows = normalize(images.reshape(30, -1))
    centred = (rows - rows.mean(axis=0)).reshape(images.shape)
    left = np.linalg.svd(np.hstack(centred), full_matrices=False)[0][:, :4]
    right = np.linalg.svd(np.vstack(centred), full_matrices=False)[2][:3].T
    expected = {
        "common": ((4, 3), (left.T @ centred @ right).reshape(30, -1)),
        "eigenimages": (4, PCA(4, svd_solver="full").fit_transform(rows)),
    }
    for method, (count, coefficients) in expected.items():
        index, unit = (
            cs.ImageSearch(count, method=method, shift=0).fit(images),
            normalize(coefficients),
        )
        np.testing.assert_allclose(index.similarity(images), unit @ unit.T, atol=1e-4)
        flat = index.eigenimages_.reshape(-1, 480)
        np.testing.assert_allclose(flat @ flat.T, np.eye(len(flat)), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_units_dtype_layout_and_order_change_nothing(images, method, rng):
    def scores(stack):
        return cs.ImageSearch(method=method).fit(stack).similarity(images[:3])

    with cs.settings(threads=1):
        expected = scores(images)
    forms = [
        images * 1e200,
        images * 1e-200,
        images.astype(np.uint8),
        images.astype(np.uint16) * 257,
        iter(images),
    ]
    forms += [
        images.astype(np.float32) * 1e30,
        np.asfortranarray(images),
        images.tolist(),
        np.stack([images] * 3, -1),
    ]
    for form in [*forms, [Image.fromarray(image.astype(np.uint8)) for image in images]]:
        np.testing.assert_allclose(scores(form), expected, atol=1e-4)
    order = rng.permutation(30)
    np.testing.assert_allclose(scores(images[order]), expected[:, order], atol=1e-4)


def test_tensors_and_dask_arrays(images, torch, da):
    expected = cs.ImageSearch().fit(images).vectors_
    for form in (torch.tensor(images), da.from_array(images, (7, 24, 20))):
        np.testing.assert_allclose(
            cs.ImageSearch().fit(form).vectors_, expected, atol=1e-5
        )


@pytest.mark.parametrize("method", METHODS)
def test_mixed_sizes_search_cluster_and_add(images, method):
    mixed = [
        np.kron(image, np.ones((1 + k % 3, 1 + k % 2)))
        for k, image in enumerate(images)
    ]
    index = (
        cs.ImageSearch(method=method)
        .fit(mixed[:25])
        .add(mixed[25:], names=list("vwxyz"))
    )
    assert sorted(hit.index for hit in index.search(images[1], 6)) == list(
        range(1, 30, 5)
    )
    assert index.similarity(np.dstack([images[1]] * 3)).shape == (1, 30)
    assert index.search(mixed[26], 1)[0].name == "w"
    assert adjusted_rand_score(index.cluster(5), np.arange(30) % 5) == 1


def test_a_query_slightly_out_of_place_is_found(rng):
    textures = rng.random((8, 40, 40))
    query = np.pad(textures[5], 1, mode="edge")[2:, :-2]
    hit = cs.ImageSearch(40).fit(textures).search(query, 1)[0]
    assert (hit.index, hit.score > 0.9) == (5, True)
    assert cs.ImageSearch(40, shift=0).fit(textures).similarity(query).max() < 0.2


def test_transparency_lies_over_white(images):
    index = cs.ImageSearch().fit(images)
    opacity = np.where(images[0] > 128, 0, 255)
    with_alpha = np.stack([images[0]] * 3 + [opacity], -1).astype(np.uint8)
    expected = index.transform([np.where(opacity, images[0], 255)])
    np.testing.assert_allclose(index.transform([with_alpha]), expected, atol=1e-6)


def test_bad_input_is_named(images):
    holed = images.copy()
    holed[20, 2, 3] = np.nan
    cases = {
        r"images\[20, 2, 3\] is NaN": holed,
        r"images\[20\]\[2, 3\] is NaN": list(holed),
        "all alike": [images[0], 2 * images[0]],
        "empty": [],
        "is a path": ["a.png", "b.png"],
        r"images\[1\] has shape \(20,\)": [images[0], images[0, 0]],
        "Complex": images * 1j,
    }
    for message, stack in cases.items():
        with pytest.raises(cs.InputError, match=message):
            cs.ImageSearch().fit(stack)
    with pytest.raises(cs.InputError, match="30"):
        cs.ImageSearch(31, method="eigenimages").fit(images)
    with pytest.raises(cs.InputError, match="only 2 items differ"):
        cs.ImageSearch().fit(images[[0, 1, 0, 1]]).cluster(3)
    with pytest.raises(cs.InputError, match="names has 1 entries for 30"):
        cs.ImageSearch().fit(images, names=["a"])


def test_figures_keep_labels_as_text(images):
    figure = cs.plot.contact_sheet(
        [images[0], None, np.zeros((5, 9, 3), np.uint8)], [r"$\oops$", "", "b"]
    )
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[0].texts] == [r"$\oops$", "b"]
    assert len(cs.plot.eigenimages(cs.ImageSearch().fit(images), 5).axes[0].images) == 5


def test_a_stored_index_still_opens():
    index = cs.load(Path(__file__).parents[1] / "fixtures" / "v1" / "ImageSearch.npz")
    hit = index.search(np.tri(6, k=1), 1)[0]
    assert (hit.name, hit.score) == ("k=1", pytest.approx(1, abs=1e-5))


def test_faces(data, tmp_path):
    def faces(shots):
        return [
            np.asarray(Image.open(data / "orl_faces" / f"s{s}" / f"{k}.pgm"))
            for s in range(1, 41)
            for k in shots
        ]

    cs.save(cs.ImageSearch().fit(faces(range(1, 6))), path := tmp_path / "faces.npz")
    best = cs.load(path).similarity(faces(range(6, 11))).argmax(axis=1)
    assert np.count_nonzero(best // 5 == np.arange(200) // 5) >= 186
    assert path.stat().st_size < 150_000


def test_one_colour_picture_is_not_a_collection(rng):
    with pytest.raises(cs.InputError, match="one colour picture"):
        cs.ImageSearch().fit(rng.random((32, 32, 3)))
