"""The model loader on damaged and forged files: the model that was saved, or a clear
refusal.
"""

import json
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

import commonsvd as cs
from commonsvd.io.stored.classes import CLASSES
from commonsvd.io.stored.manifest import encode_model

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("v*/*.npz"))
ODD_VALUES = [
    None,
    True,
    -1,
    10**30,
    1.5,
    "",
    "os.system",
    [],
    [[]],
    {},
    {"array": 0},
    {"array": -1},
    {"array": 99},
    {"tuple": 3},
    {"dict": [[[], 1]]},
    {"csr": [1, 2, 3, 4]},
    {"objects": [[1], 2]},
    {"class": "Popen", "fields": {}},
]


@pytest.fixture
def path(tmp_path, rng):
    cs.save(cs.csvd(rng.normal(size=(4, 3, 2))), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def contents(model):
    tree = encode_model(model, arrays := [])
    return json.dumps(tree), [
        (array.shape, array.dtype, array.tobytes()) for array in arrays
    ]


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def load_or_refuse(path):
    try:
        return cs.load(path)
    except cs.InputError as error:
        assert str(path) in str(error)
        assert "\n" not in str(error)
        return None


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        assert load_or_refuse(path) is None


def test_a_flipped_bit_never_changes_the_model(path, rng):
    whole, expected = path.read_bytes(), contents(cs.load(path))
    for position in range(0, len(whole), 3):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        assert (model := load_or_refuse(path)) is None or contents(model) == expected


def slots(node):
    for key in (
        node
        if isinstance(node, dict)
        else range(len(node))
        if isinstance(node, list)
        else ()
    ):
        yield node, key
        yield from slots(node[key])


def test_forged_manifests_and_headers(path, rng):
    for source in [members(file) for file in (path, *FIXTURES)]:
        for _ in range(25):
            manifest = json.loads(source["manifest.json"])
            places = list(slots(manifest))
            node, key = places[rng.integers(len(places))]
            node[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
            header = bytearray(source["0.npy"])
            header[rng.integers(70)] = rng.integers(256)
            for change in (
                {"manifest.json": json.dumps(manifest)},
                {"0.npy": bytes(header)},
            ):
                repack(path, source | change)
                assert (model := load_or_refuse(path)) is None or type(
                    model
                ).__name__ in CLASSES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "upgrade commonsvd"),
        ({"model": {"class": "Popen", "fields": {}}}, "unknown class"),
        ({"model": 5}, "holds no model"),
        ({"arrays": 10**12}, "damaged"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_cause(path, change, message):
    parts = members(path)
    repack(
        path,
        parts
        | {"manifest.json": json.dumps(json.loads(parts["manifest.json"]) | change)},
    )
    with pytest.raises(cs.InputError, match=message):
        cs.load(path)


def test_an_array_cannot_be_multiplied_by_naming_it_again(path):
    parts = members(path)
    repack(
        path,
        parts
        | {
            "manifest.json": parts["manifest.json"].replace(
                b'"array": 1', b'"array": 0'
            )
        },
    )
    with pytest.raises(cs.InputError, match="named twice"):
        cs.load(path)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_does_not_run(path):
    np.lib.format.write_array(
        file := BytesIO(), np.array([Trap(path.with_name("ran"))]), version=(2, 0)
    )
    repack(path, members(path) | {"0.npy": file.getvalue()})
    assert load_or_refuse(path) is None
    assert not path.with_name("ran").exists()


def test_models_and_data_are_not_mistaken_for_each_other(path):
    with pytest.raises(cs.InputError, match="saved model"):
        cs.read(path)
    np.savez(path, A=np.ones(3))
    with pytest.raises(cs.InputError, match="holds plain arrays"):
        cs.load(path)
