"""Every field of every stored model, edited and checksummed again: the file is
refused, or the model works.
"""

import json
import tracemalloc
import zipfile
from copy import deepcopy
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from stored_models import FITS, has_nan, use

import commonsvd as cs
from commonsvd.io.stored.classes import CLASSES
from commonsvd.io.stored.fields import ABSENT, FIELDS
from commonsvd.io.stored.manifest import field_names

# A fixture that was saved from one of FITS is edited as that fit.
FIXTURES = [
    path
    for path in sorted((Path(__file__).parents[1] / "fixtures").glob("v*/*.npz"))
    if path.stem.replace("_", " ") not in FITS
]
EDITS = 200  # of each model, drawn from up to 1,500
MOST_BYTES = 50 << 20
OTHER_TYPES = [
    None,
    True,
    3,
    0.5,
    "text",
    [],
    [1, 2],
    {"tuple": [1]},
    {"dict": []},
    {"objects": ["a"]},
]
OTHER_NUMBERS = [
    0,
    -1,
    1,
    2,
    10**9,
    10**30,
    -1.5,
    1e-300,
    1e300,
    float("nan"),
    float("inf"),
    float("-inf"),
]
OTHER_WORDS = [
    "",
    "linear",
    "poly",
    "precomputed",
    "eigenimages",
    "count",
    "auto",
    "<function>",
]


def with_entry(array, place, value):
    edited = array.copy()
    edited.flat[place] = value
    return edited


def array_edits(array):
    for axis, side in enumerate(array.shape):
        for length in {0, 1, max(side - 1, 0), side + 1} - {side}:
            shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
            yield f"shape {shape}", np.resize(array, shape)
    yield from {
        "flat": array.ravel(),
        "nested": array[None],
        "scalar": np.zeros((), array.dtype),
    }.items()
    yield from {
        "transposed": array.T,
        "reversed": np.flip(array, range(array.ndim)[:1]),
        "by columns": np.asfortranarray(array),
    }.items()
    if array.dtype.kind == "M":
        yield "a date is missing", with_entry(array, 0, np.datetime64("NaT", "s"))
        return
    if array.dtype.kind == "U":
        return
    if array.dtype == bool:
        yield from {"negated": ~array, "numbers": array * 1.0}.items()
        return
    yield from {"zero": np.zeros_like(array), "negated": -array}.items()
    for dtype in (
        "f2",
        "f4",
        "f8",
        "c16",
        "i1",
        "i8",
        "u8",
        "?",
        "U3",
        array.dtype.newbyteorder(),
    ):
        yield f"dtype {dtype}", array.astype(dtype)
    if array.dtype.kind in "fc":
        limits = np.finfo(array.dtype)
        values = [np.nan, np.inf, -np.inf, -1, 0, limits.max, limits.tiny]
        yield "all huge", np.full_like(array, limits.max / 100)
    else:
        limits = np.iinfo(array.dtype)
        values = [0, 100, limits.min, limits.max]
    for place in (0, -1) if array.size else ():
        for value in values:
            yield f"{value} at {place}", with_entry(array, place, value)


def replacements(node):
    yield from OTHER_TYPES
    if isinstance(node, int | float) or node is None:
        yield from OTHER_NUMBERS
    if isinstance(node, str):
        yield from OTHER_WORDS
    if isinstance(node, list):
        yield from (node[1:], node[::-1], node + node[:1], node[:1] * len(node))
    if isinstance(node, dict) and "class" in node:
        yield node | {"class": "Basis" if node["class"] != "Basis" else "RefinedBasis"}


def places(node, path=()):
    """The path to every field, and to the first two items of every list."""
    keys = (
        node
        if isinstance(node, dict)
        else range(len(node))
        if isinstance(node, list)
        else ()
    )
    for key in keys if isinstance(node, dict) or "csr" in path else keys[:2]:
        if key not in ("class", "array"):
            yield (*path, key)
            yield from places(node[key], (*path, key))


def parent_of(tree, path):
    for key in path[:-1]:
        tree = tree[key]
    return tree


def edits(tree, arrays):
    """A description, a tree and its arrays."""
    for path in places(tree):
        name = ".".join(str(key) for key in path if key != "fields")
        node = parent_of(tree, path)[path[-1]]
        for value in replacements(node) if path[-1] not in ("fields", "csr") else ():
            edited = deepcopy(tree)
            parent_of(edited, path)[path[-1]] = value
            yield f"{name} = {value!r:.40}", edited, arrays
        edited = deepcopy(tree)
        del parent_of(edited, path)[path[-1]]
        yield f"{name} missing", edited, arrays
        if isinstance(node, dict) and "array" in node:
            index = node["array"]
            with np.errstate(all="ignore"):
                changes = list(array_edits(arrays[index]))
            for change, array in changes:
                yield (
                    f"{name}: {change}",
                    tree,
                    [*arrays[:index], array, *arrays[index + 1 :]],
                )


def read(path):
    with np.load(path) as archive:
        manifest = json.loads(archive["manifest.json"])
        return manifest["model"], [
            archive[str(index)] for index in range(manifest["arrays"])
        ]


def write(path, tree, arrays):
    manifest = {
        "format": "commonsvd",
        "version": 1,
        "arrays": len(arrays),
        "model": tree,
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w") as member:
                np.lib.format.write_array(member, array, version=(2, 0))


def fault(path):
    """What is wrong, if the file is neither refused nor works."""
    try:
        model = cs.load(path)
    except cs.InputError as error:
        return None if str(path) in str(error) else f"refused without its name: {error}"
    tracemalloc.start()
    try:
        if has_nan(use(model)):
            return "NaN"
        return "memory" if tracemalloc.get_traced_memory()[1] > MOST_BYTES else None
    except Exception as error:
        return f"{error!r:.100}"
    finally:
        tracemalloc.stop()


def faults(original, path, rng, count):
    assert not has_nan(use(cs.load(original)))
    every = list(edits(*read(original)))
    for index in rng.permutation(len(every))[:count]:
        change, tree, arrays = every[index]
        write(path, tree, arrays)
        if found := fault(path):
            yield f"{change}: {found}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("original", FIXTURES, ids=lambda path: path.stem)
def test_an_edited_file_of_an_earlier_release_is_refused_or_works(
    original, tmp_path, rng
):
    assert not list(faults(original, tmp_path / "edited.npz", rng, EDITS))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FITS)
def test_an_edited_file_is_refused_or_works(name, tmp_path, rng):
    cs.save(FITS[name](rng), tmp_path / "model.npz")
    assert not list(faults(tmp_path / "model.npz", tmp_path / "edited.npz", rng, EDITS))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "scale", [1e-300, 1e-150, 1e150, 1e300, np.float32(1e-30), np.float32(1e30)]
)
def test_models_in_any_units_are_not_taken_for_edited_ones(scale, tmp_path, rng):
    A = rng.normal(size=(12, 4, 3)).astype(type(scale)) * scale
    models = [
        cs.CommonSVD(center=True).fit(A),
        cs.BasisMixture(2).fit(A),
        cs.PCA().fit(A[:, 0]),
    ]
    for model, X in zip(models, (A, A, A[:, 0]), strict=True):
        cs.save(model, tmp_path / "model.npz")
        np.testing.assert_array_equal(
            cs.load(tmp_path / "model.npz").transform(X), model.transform(X)
        )


@pytest.mark.parametrize("member", ["manifest.json", "0.npy"])
def test_a_small_file_cannot_ask_for_much_memory(member, tmp_path):
    with (
        zipfile.ZipFile(FIXTURES[0]) as source,
        zipfile.ZipFile(tmp_path / "model.npz", "w") as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, source.read(name))
        archive.getinfo(member).file_size = 1 << 30
    with pytest.raises(cs.InputError, match="it declares 1,073"):
        cs.load(tmp_path / "model.npz")


def test_a_field_that_is_newer_than_the_file_keeps_its_default(
    tmp_path, rng, monkeypatch
):
    cs.save(
        cs.PCA(2, tol=0.1).fit(rng.normal(size=(9, 3))), path := tmp_path / "model.npz"
    )
    tree, arrays = read(path)
    del tree["fields"]["tol"]
    write(path, tree, arrays)
    with pytest.raises(cs.InputError, match=r"lacks the fields \['tol'\]"):
        cs.load(path)
    monkeypatch.setitem(FIELDS["PCA"], "tol", FIELDS["PCA"]["tol"] | ABSENT)
    assert cs.load(path).tol == cs.PCA().tol


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - {"CodecModel"}))
def test_every_stored_field_has_a_form(name):
    kind = getattr(import_module(f"commonsvd.{CLASSES[name]}"), name)
    assert (
        set(getattr(kind, "_stored", None) or field_names(kind)) <= FIELDS[name].keys()
    )
    assert FIELDS[name].keys() <= {
        *field_names(kind),
        "n_features_in_",
        "feature_names_in_",
    }
