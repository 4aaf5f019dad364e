"""`commonsvd demo`."""

from pathlib import Path

from commonsvd.cli.command import command, group
from commonsvd.cli.options import Output
from commonsvd.cli.report import Report, table_rows

app = group()

_SIDE = 8  # of a block, as in JPEG


@command(app)
def demo(output: Output = Path("commonsvd-demo.png")) -> Report:
    """Learn an 8×8 basis from bundled photographs, and compare it with DCT-II."""
    import numpy as np

    import commonsvd as cs
    from commonsvd.basis.model.cosine import dct_basis, dct_cosines
    from commonsvd.io.output.figures import check_figure_path, write_figure
    from commonsvd.io.pictures.photographs import bundled_photographs

    check_figure_path(output)
    paths = bundled_photographs()
    blocks = np.asarray(cs.open_set(paths, blocks=_SIDE))
    matrices, variances = cs.eigenmatrices(blocks)
    basis = cs.csvd(matrices, variances)
    left = dct_cosines(basis.U)
    right = dct_cosines(basis.V)
    figure = cs.plot.overview(basis, blocks, reference=dct_basis(_SIDE), label="DCT-II")
    write_figure(output, figure)
    vectors = {"vector": range(_SIDE), "cosine_of_U": left, "cosine_of_V": right}
    return {
        "photographs": len(paths),
        "blocks": len(blocks),
        "smallest_cosine_to_DCT": min(left.min(), right.min()),
        "output": output,
        "vectors": table_rows(vectors),
    }
