"""LoRA adapters, from PEFT's files to a basis for each layer and back."""

import json
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import commonsvd as cs

SHAPES = {
    "base_model.model.h.0.q_proj": (24, 20),
    "base_model.model.h.0.v_proj": (6, 20),
}
QUERY, VALUE = SHAPES
# The configuration, the dtype, and the scales of the two layers.
KINDS = {
    "chat": ({"r": 2, "lora_alpha": 8}, np.float32, (4, 4)),
    "code": ({"r": 4, "lora_alpha": 3, "use_rslora": True}, bfloat16, (1.5, 1.5)),
    "maths": (
        {"r": 3, "lora_alpha": 3, "alpha_pattern": {"v_proj": 6}},
        np.float16,
        (1, 2),
    ),
}


def changes(folder):
    """Each adapter's changes, multiplied out."""
    found = {}
    for name, (_, _, scales) in KINDS.items():
        tensors = load_file(f"{folder}/{name}/adapter_model.safetensors")
        for layer, scale in zip(SHAPES, scales, strict=True):
            B, A = (tensors[f"{layer}.lora_{x}.weight"].astype(float) for x in "BA")
            found[name, layer] = scale * B @ A
    return found


@pytest.fixture
def written(cli, rng):
    for name, (config, dtype, _) in KINDS.items():
        folder = Path("lora", name)
        folder.mkdir(parents=True)
        tensors = {"base_model.model.head.weight": rng.normal(size=3).astype(dtype)}
        for layer, (n, m) in SHAPES.items():
            for letter, shape in (("B", (n, config["r"])), ("A", (config["r"], m))):
                tensors[f"{layer}.lora_{letter}.weight"] = rng.normal(
                    size=shape
                ).astype(dtype)
        save_file(tensors, folder / "adapter_model.safetensors")
        (folder / "adapter_config.json").write_text(json.dumps(config))
    return changes("lora")


def projected(written, bases):
    return {
        (name, layer): bases.layers[layer].inverse_transform(
            bases.layers[layer].transform(change)
        )
        for (name, layer), change in written.items()
    }


def test_the_scaling_is_applied(written):
    adapters = cs.open_adapters("lora")
    assert adapters.names == list(KINDS) and "head" in adapters.notes[0]
    for (name, layer), change in written.items():
        pair = adapters[layer][adapters.names.index(name)]
        assert_allclose(pair.B @ pair.A, change, atol=1e-5)


@pytest.mark.parametrize("options", [[], ["--refine", "energy"], ["--side", "right"]])
def test_each_error_is_that_of_the_adapter_written_back(cli, written, options):
    report = cli.json("fit", "lora", "--rank", 7, *options, "-o", "m.npz")
    kept = projected(written, cs.load("m.npz"))
    for row in report["adapter_errors"]:
        keys = [(row["adapter"], layer) for layer in SHAPES]
        lost = sum(np.sum((written[key] - kept[key]) ** 2) for key in keys)
        total = sum(np.sum(written[key] ** 2) for key in keys)
        assert row["error"] == pytest.approx(np.sqrt(lost / total), abs=1e-4)
    assert cli.json("info", "m.npz")["adapter_errors"] == report["adapter_errors"]

    cli.json("apply", "m.npz", "lora", "-o", "back")
    cli.json("apply", "m.npz", "lora", "-o", "C.safetensors")
    cli.json("apply", "m.npz", "C.safetensors", "--inverse", "-o", "restored")
    for folder in ("back", "restored"):
        for key, change in changes(folder).items():
            assert np.linalg.norm(change - kept[key]) < 0.01 * np.linalg.norm(kept[key])
        before, after = (
            load_file(f"{f}/code/adapter_model.safetensors") for f in ("lora", folder)
        )
        assert {key: (x.shape, x.dtype) for key, x in before.items()} == {
            key: (x.shape, x.dtype) for key, x in after.items()
        }
        head = "base_model.model.head.weight"
        assert_array_equal(before[head], after[head])
        assert (
            json.loads(Path(folder, "code/adapter_config.json").read_text())
            == KINDS["code"][0]
        )


def test_an_untrained_layer_is_kept(cli):
    Path("lora").mkdir()
    for name in "ab":
        tensors = {
            "x.lora_B.weight": np.zeros((5, 2)),
            "x.lora_A.weight": np.ones((2, 4)),
            "y.lora_B.weight": np.ones((5, 1, 1, 1)),
            "y.lora_A.weight": np.arange(18.0).reshape(1, 2, 3, 3),
        }
        save_file(tensors, f"lora/{name}.safetensors")
    adapters = cs.open_adapters("lora")
    bases = cs.fit_adapters(adapters, 1)
    assert list(bases.layers) == ["y"] and bases.error < 1e-7
    cs.write_adapters(bases.reconstruct(adapters), "back")
    back = load_file("back/b/adapter_model.safetensors")
    assert_array_equal(back["x.lora_A.weight"], np.ones((2, 4)))
    product = back["y.lora_B.weight"][0] * back["y.lora_A.weight"]
    assert_allclose(product, tensors["y.lora_A.weight"], atol=1e-12)


def test_refusals(cli, written):
    assert "need a rank" in cli.error("fit", "lora", "-o", "m.npz")
    assert "--center" in cli.error("fit", "lora", "-k", 2, "--center", "-o", "m.npz")
    cli.json("fit", "lora", "-k", 2, "-o", "m.npz")
    assert "inputs" in cli.error("apply", "m.npz", "lora", "-o", "lora")
    cli.json("apply", "m.npz", "lora", "-o", "C.safetensors")
    cli.json("fit", "lora", "-k", 3, "-o", "m.npz")
    inverse = ["apply", "m.npz", "C.safetensors", "--inverse", "-o", "back"]
    assert "other bases" in cli.error(*inverse)
    path = Path("lora/chat/adapter_model.safetensors")
    path.write_bytes(path.read_bytes()[:-9])
    assert "damaged" in cli.error("fit", "lora", "-k", 2, "-o", "m.npz")
    save_file({"weight": np.ones(3)}, path)
    assert "no LoRA factors" in cli.error("fit", "lora", "-k", 2, "-o", "m.npz")
    assert not Path("back").exists()
