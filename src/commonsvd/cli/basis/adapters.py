"""What the commands do with LoRA adapters."""

from pathlib import Path

from commonsvd.applications.adapters.bases import AdapterBases, fit_layers
from commonsvd.basis.model.options import Recipe
from commonsvd.cli.options import check_model_path
from commonsvd.cli.report import Report
from commonsvd.errors import InputError
from commonsvd.io.adapters.finding import ENDING
from commonsvd.io.adapters.reading import open_adapters
from commonsvd.io.adapters.writing import (
    read_coefficients,
    write_adapters,
    write_coefficients,
)
from commonsvd.io.files.loaded import listing
from commonsvd.io.stored.models import save


def fit(data: list[Path], output: Path, recipe: Recipe, refine: str | None) -> Report:
    if output.suffix.lower() == ENDING:
        raise InputError(f"cannot save a model as {output}: end the name with .npz")
    check_model_path(output)
    adapters = open_adapters(data)
    bases = fit_layers(adapters, recipe, refine)
    save(bases, output)
    return {"output": output, **facts(bases), "notes": adapters.notes or None}


def facts(bases: AdapterBases) -> Report:
    layers = [
        {"layer": name, "shape": basis.shape, "rank": basis.rank, "error": basis.error}
        for name, basis in bases.layers.items()
    ]
    rows = {"layer_errors": layers, "adapter_errors": _error_rows(bases.errors)}
    return bases.describe() | rows


def _error_rows(errors: dict[str, float]) -> list[Report]:
    return [{"adapter": name, "error": error} for name, error in errors.items()]


def apply(bases: AdapterBases, data: list[Path], output: Path, inverse: bool) -> Report:
    """A .safetensors file gets the coefficients, and a folder the adapters."""
    to_file = output.suffix.lower() == ENDING
    if inverse:
        if len(data) > 1 or data[0].is_dir() or to_file:
            raise InputError(
                "--inverse turns one file of coefficients into a folder of adapters: "
                "give that file, and a new folder as the output"
            )
        adapters = read_coefficients(data[0], bases)
        write_adapters(adapters, output)
        return {"output": output, "adapters": len(adapters.names)}
    if output.suffix.lower() in (".npy", ".npz", ".csv", ".h5", ".mat"):
        raise InputError(
            f"cannot write {output}: end the name with {ENDING} for the coefficients, "
            "or name a new folder for the adapters"
        )

    adapters = open_adapters(data)
    errors = bases.errors_of(adapters)
    if to_file:
        write_coefficients(output, bases, adapters)
    else:
        write_adapters(bases.reconstruct(adapters), output)
    notes = list(adapters.notes)
    uncovered = [layer for layer in adapters if layer not in bases.layers]
    if uncovered:
        notes.append(f"without a basis, and kept as they are: {listing(uncovered, 2)}")
    rows = _error_rows(errors)
    return {"output": output, "adapter_errors": rows, "notes": notes or None}
