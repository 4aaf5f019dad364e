"""`commonsvd codec`: train an image codec, code images with it, and compare it."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import Output, Plot, Seed, check_model_path
from commonsvd.cli.report import Report
from commonsvd.errors import InputError

app = group("Compress images with learned block transforms.")

Images = Annotated[list[Path], Argument(help="Image files or folders of them.")]
Model = Annotated[Path, Argument(help="A codec written by `commonsvd codec train`.")]
Grey = Annotated[bool, Option("--grey", help="Read colour images as luma.")]
Bases = Annotated[
    int | None,
    Option(
        help="Classes of blocks, up to 256. By default 64, or fewer for little data."
    ),
]
Rounds = Annotated[int, Option("--rounds", "--max-iter", help="Rounds of training.")]

_COPIES_READ = 3  # of a coded file in memory: its bytes, and room for unpacking them


@command(app)
def train(
    images: Images,
    output: Output,
    basis: Annotated[
        str, Option(help="learned, or dct for the same coder with a fixed transform.")
    ] = "learned",
    bases: Bases = None,
    rounds: Rounds = 15,
    grey: Grey = False,
    seed: Seed = 0,
) -> Report:
    """Learn a codec from images like those that it will code."""
    from commonsvd.applications.codec.block_codec import ImageCodec
    from commonsvd.io.stored.models import save

    check_model_path(output)
    pages = _read_all(images, grey)
    choice: Any = basis  # any text so far; fitting checks it
    codec = ImageCodec(choice, n_bases=bases, max_iter=rounds, random_state=seed)
    codec.fit(pages)
    save(codec, output)
    return {
        "images": len(pages),
        "megapixels": sum(page.shape[0] * page.shape[1] for page in pages) / 1e6,
        "basis": basis,
        "classes": codec.model_.classes,
        "fingerprint": codec.model_.fingerprint.hex(),
        "model_bytes": output.stat().st_size,
        "output": output,
    }


@command(app)
def encode(
    model: Model,
    image: Annotated[
        Path,
        Argument(help="An image file, or an array in any file that commonsvd reads."),
    ],
    output: Output,
    step: Annotated[
        float | None, Option(help="The quantiser's step in grey levels; 20 by default.")
    ] = None,
    psnr: Annotated[
        float | None, Option(help="In place of a step, the PSNR to reach, in dB.")
    ] = None,
    grey: Grey = False,
) -> Report:
    """Compress an image."""
    from commonsvd.applications.codec import container, pictures, quality
    from commonsvd.io.arrays import read
    from commonsvd.io.files.atomic import replacing
    from commonsvd.io.pictures.images import describe_image, is_image, read_image

    codec = _load(model)
    values = read_image(image, colour=not grey) if is_image(image) else read(image)
    pixels = pictures.as_picture(values, str(image)).pixels
    data = codec.encode(pixels, step, psnr=psnr)
    with replacing(output) as temporary:
        temporary.write_bytes(data)
    flattened = is_image(image) and describe_image(image).transparent
    header = container.unpack(data, codec.model_.fingerprint)[0]
    return {
        "shape": pixels.shape,
        "step": header.step,
        "bytes": len(data),
        "bits_per_pixel": 8 * len(data) / (pixels.shape[0] * pixels.shape[1]),
        "psnr": quality.psnr(pixels, codec.decode(data)),
        "white": quality.white(pixels),
        "output": output,
        "notes": ["transparent parts were laid over white"] if flattened else None,
    }


@command(app)
def decode(
    model: Model,
    coded: Annotated[
        Path, Argument(help="A file written by `commonsvd codec encode`.")
    ],
    output: Output,
) -> Report:
    """Decompress an image, to an image file (.png, .tif, ...) or an array (.npy, .mat,
    ...).
    """
    from commonsvd.engine.memory import require_memory
    from commonsvd.io.output.writing import write_array
    from commonsvd.io.pictures.images import is_image, write_image

    codec = _load(model)
    require_memory(_COPIES_READ * coded.stat().st_size, f"Reading {coded}")
    try:
        image = codec.decode(coded.read_bytes())
    except InputError as error:
        raise InputError(f"{coded}: {error}") from error
    if is_image(output):
        write_image(output, image)
    else:
        write_array(output, image)
    return {"shape": image.shape, "dtype": image.dtype, "output": output}


@command(app)
def compare(
    images: Images,
    train: Annotated[
        list[Path] | None,
        Option(help="Images to train on. May be given several times."),
    ] = None,
    model: Annotated[
        Path | None, Option(help="A trained codec, in place of training one.")
    ] = None,
    dct_model: Annotated[
        Path | None, Option(help="A codec trained with --basis dct, likewise.")
    ] = None,
    steps: Annotated[
        str, Option(help="Quantiser steps for 8 bits, with commas.")
    ] = "7,12,21,36",
    peers: Annotated[
        str,
        Option(
            help="With commas. Add AVIF-3 and AVIF-0 for AVIF's slower speeds, which "
            "make smaller files."
        ),
    ] = "JPEG,WebP,AVIF",
    bases: Bases = None,
    rounds: Rounds = 15,
    grey: Grey = False,
    seed: Seed = 0,
    plot: Plot = None,
) -> Report:
    """Measure BD-rates against the same coder with the DCT, JPEG, WebP and AVIF.

    Without --train or --model, every other image is trained on and the rest are
    measured.
    """
    from commonsvd.applications.codec.block_codec import ImageCodec
    from commonsvd.applications.codec.comparison import compare_codecs
    from commonsvd.io.output.figures import write_figure

    step_sizes = _parse_steps(steps)
    peer_names = _parse_peers(peers)
    tests = _read_all(images, grey)
    training = _read_all(train or [], grey)
    if not train and not model:
        if len(tests) < 2:
            raise InputError(
                "one image cannot be both trained on and measured: give more, or "
                "--train or --model"
            )
        training = tests[::2]
        tests = tests[1::2]

    if model:
        ours = _load(model)
    else:
        ours = ImageCodec(n_bases=bases, max_iter=rounds, random_state=seed)
        ours.fit(training)
    codecs = {ours.basis: ours}
    if dct_model or (training and ours.basis != "dct"):
        codecs["dct"] = _dct_counterpart(ours, dct_model, training)
    comparison = compare_codecs(codecs, tests, steps=step_sizes, peers=peer_names)
    if plot:
        from commonsvd.plot.codecs import rate_distortion

        write_figure(plot, rate_distortion(comparison))
    return {**_summary(comparison, codecs), "plot": plot}


def _parse_steps(text: str) -> Any:
    from commonsvd.applications.codec.comparison import check_steps

    try:
        numbers = [float(step) for step in text.split(",")]
    except ValueError:
        raise InputError(
            f"--steps is {text!r}: give numbers with commas, such as 8,16,32"
        ) from None
    return check_steps(numbers)


def _parse_peers(text: str) -> list[Any]:
    from commonsvd.applications.codec.comparison import PEERS
    from commonsvd.engine.checks import check_choice

    names = [name.strip() for name in text.split(",")]
    return [check_choice(name, "--peers", PEERS) for name in names if name]


def _dct_counterpart(ours: Any, path: Path | None, training: list[Any]) -> Any:
    """The same coder with the DCT: read from `path`, or trained as ours was."""
    from commonsvd.applications.codec.block_codec import ImageCodec
    from commonsvd.applications.estimator import parameters_of

    if path:
        codec = _load(path)
    else:
        changes = {"basis": "dct", "n_bases": ours.model_.classes}
        codec = ImageCodec(**(parameters_of(ours) | changes))
        codec.fit(training)
    if ours.basis != "learned" or codec.basis != "dct":
        raise InputError(
            "--model must be trained with --basis learned, and --dct-model with "
            "--basis dct"
        )
    return codec


def _summary(comparison: Any, codecs: dict[str, Any]) -> Report:
    """The BD-rates of the first of the `codecs` against all others."""
    import numpy as np

    from commonsvd.applications.codec.comparison import trained_alike

    name, ours = next(iter(codecs.items()))
    notes = []
    if "dct" not in codecs:
        notes.append("dct is left out: give --train or --dct-model")
    elif not trained_alike(ours, codecs["dct"]):
        notes.append(
            "the two models differ in their images, classes or rounds, so not only in "
            "the basis"
        )
    rows = [
        {
            "against": anchor,
            "bd_rate_percent": round(comparison.bd_rate(name, anchor), 2),
            "images": np.isfinite(comparison.bd_rates(name, anchor)).sum(),
        }
        for anchor in comparison.curves
        if anchor != name
    ]
    size = sum(array.nbytes for array in ours.model_.arrays)
    return {
        "codec": name,
        "classes": ours.model_.classes,
        "model_bytes": size,
        "notes": (notes + comparison.notes) or None,
        "bd_rates": rows,
    }


def _load(path: Path) -> Any:
    from commonsvd.applications.codec.block_codec import ImageCodec
    from commonsvd.applications.codec.model import CodecModel
    from commonsvd.io.stored.models import load_as

    codec = load_as(path, ImageCodec)
    if not isinstance(codec.model_, CodecModel):
        raise InputError(
            f"{path} is damaged (it holds no trained model): restore it or train again"
        )
    return codec


def _read_all(paths: list[Path], grey: bool) -> list[Any]:
    """The pixels of every page of every image."""
    from commonsvd.applications.codec.pictures import as_picture
    from commonsvd.engine.threads import parallel_map
    from commonsvd.io.pictures.images import list_images, read_pages

    def read(path: Path) -> list[Any]:
        return [
            as_picture(page, str(path)).pixels
            for page in read_pages(path, colour=not grey)
        ]

    return [page for pages in parallel_map(read, list_images(paths)) for page in pages]
