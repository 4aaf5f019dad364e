"""`commonsvd demo`."""

from pathlib import Path

from commonsvd.cli.command import command, group
from commonsvd.cli.options import Output
from commonsvd.cli.report import Report

app = group()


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
    matrices, variances = cs.eigenmatrices(
        blocks := np.asarray(cs.open_set(paths, blocks=8))
    )
    basis = cs.csvd(matrices, variances)
    left, right = dct_cosines(basis.U), dct_cosines(basis.V)
    write_figure(
        output, cs.plot.overview(basis, blocks, reference=dct_basis(8), label="DCT-II")
    )
    return {
        "photographs": len(paths),
        "blocks": len(blocks),
        "smallest_cosine_to_DCT": min(left.min(), right.min()),
        "output": output,
        "picture": output,
        "vectors": [
            {"vector": i, "cosine_of_U": left[i], "cosine_of_V": right[i]}
            for i in range(8)
        ],
    }
