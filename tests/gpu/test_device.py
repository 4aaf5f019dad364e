"""Tensors in and out, streaming, reduced-precision switches, and messages."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set

import commonsvd as cs
from commonsvd.engine import device
from commonsvd.engine.sources.inputs import as_source
from commonsvd.kernels.arrays import to_numpy


def everything(A):
    """Results that between them pass through every product of the basis layer."""
    square = (
        A @ A.mT if isinstance(A, np.ndarray) else (A[:, :, None] * A[:, None]).sum(3)
    )
    centred = cs.csvd(A, center=True, rank=(4, 3))
    results = [
        centred.U,
        centred.transform(A),
        centred.inverse_transform(centred.transform(A)),
    ]
    results += [cs.csvd(A, p=p).V for p in (1, 0.5, 2)]
    results += [
        cs.csvd(abs(A), normalize=how).left_values
        for how in ("margins", "correspondence", "unit")
    ]
    results += [
        cs.csvd(square, whiten=True).left_values,
        cs.CommonSVD(2).fit_transform(A),
    ]
    return [*results, *cs.eigenmatrices(A, rank=3)]


def largest_error(results, A):
    with cs.settings(device="cpu", single_call=True):
        expected = everything(A.astype(np.float64))
    return max(
        np.abs(to_numpy(x) - y).max() / np.abs(y).max()
        for x, y in zip(results, expected, strict=True)
    )


@pytest.fixture
def A(rng):
    return graded_set(rng, 300, 5, 4).astype(np.float32)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(device, "_STREAMED_BYTES", 4000)
    monkeypatch.setattr(device, "_RESIDENT_BYTES", 4000)


@pytest.fixture
def tf32(torch):
    """TF32 switched on. A CPU has none, so there its rounding is imitated."""

    def rounded(x):
        if x.dtype == torch.complex64:
            return torch.complex(rounded(x.real), rounded(x.resolve_conj().imag))
        return (
            (x.view(torch.int32) & -8192).view(x.dtype)
            if x.dtype == torch.float32 and x.is_cpu
            else x
        )

    class Rounding(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            is_product = function.__name__.strip("_").endswith(("matmul", "mm"))
            return function(
                *(map(rounded, args) if is_product else args), **(kwargs or {})
            )

    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.allow_tf32 = True
    with Rounding():
        yield
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.fp32_precision = before


def test_tensors_in_give_tensors_out(quick_route, A):
    tensor = quick_route.tensor(A)
    results = everything(tensor)
    assert {(result.device, result.dtype) for result in results} == {
        (tensor.device, tensor.dtype)
    }
    assert largest_error(results, A) < 1e-5


def test_tf32_costs_no_accuracy_and_stays_on(quick_route, torch, rng, A, tf32):
    square = quick_route.tensor(rng.random((256, 256), np.float32))
    assert (
        float((square @ square / (square.double() @ square.double()) - 1).abs().max())
        > 2e-5
    )
    assert largest_error(everything(quick_route.tensor(A)), A) < 1e-5
    assert torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_tf32_costs_a_truncated_svd_no_accuracy(quick_route, rng, tf32, dtype):
    matrix = rng.normal(size=(900, 500, 2)) @ (
        [1, 1j] if dtype == np.complex64 else [1, 0]
    )
    matrix = (matrix / np.arange(1, 501)).astype(dtype)
    U, S, Vh = (
        to_numpy(part).astype(complex) for part in cs.svd(quick_route.tensor(matrix), 4)
    )
    assert_allclose(
        S, np.linalg.svd(matrix.astype(complex), compute_uv=False)[:4], rtol=2e-6
    )
    assert np.abs(matrix @ Vh.conj().T - U * S).max() < 1e-5


def test_a_long_tensor_is_not_copied_to_double_precision(quick_route, torch, rng):
    class Sizes(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if torch.is_tensor(result) and result.dtype == torch.float64:
                sizes.append(result.numel())
            return result

    sizes, matrix = (
        [],
        (1 + rng.random((40_000, 400)) / np.arange(1, 401)).astype(np.float32),
    )
    with Sizes():
        found = cs.svd(quick_route.tensor(matrix), 1)
    assert max(sizes) < matrix.size / 10
    exact = matrix.astype(float)
    assert_allclose(
        to_numpy(found.S) ** 2, np.linalg.eigvalsh(exact.T @ exact)[-1], rtol=2e-6
    )


@pytest.mark.parametrize("inside", [False, True])
def test_a_generator_runs_under_its_own_autocast(quick_route, torch, rng, inside):
    rows, layer = (
        quick_route.tensor(rng.normal(size=(4, 300, 5)).astype("f4")),
        quick_route.tensor(np.eye(5, dtype="f4")),
    )
    kind, made = rows.device.type, []

    def batches():
        with torch.autocast(kind) if inside else nullcontext():
            for batch in rows:
                made.append(batch @ layer)
                yield made[-1]

    with nullcontext() if inside else torch.autocast(kind):
        found = cs.PCA(2).fit(batches())
    assert {batch.element_size() for batch in made} == {2}
    assert not torch.is_autocast_enabled(kind)
    expected = np.linalg.eigvalsh(np.cov(to_numpy(torch.cat(made)).astype(float).T))[
        :-3:-1
    ]
    assert_allclose(to_numpy(found.explained_variance_), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        cs.svd,
        cs.pinv,
        cs.matrix_rank,
        lambda X: cs.svd(X, 2),
        lambda X: cs.PCA(2).fit(X),
        lambda X: cs.PCA(2).fit(iter([X])),
        lambda X: cs.KernelPCA(2).fit(X),
        lambda X: cs.csvd([X, X]),
        lambda X: cs.lstsq(X, np.ones(len(X))),
    ],
)
def test_other_devices_are_refused(torch, call):
    with pytest.raises(cs.InputError, match=r"not supported: move them with \.cpu"):
        call(torch.ones(200, 30, device="meta"))


def test_a_long_chunk_loses_no_digits(quick_route, rng):
    A = np.tile(graded_set(rng, 10, 2, 2).astype(np.float32) + 1, (200_000, 1, 1))
    tensor = quick_route.tensor(A)
    with cs.settings(device="cpu", single_call=True):
        few = cs.csvd(A[:10].astype(float), center=True)
        variances = cs.eigenmatrices(A[:10].astype(float)).variances * 0.9
    found = cs.csvd(tensor, center=True)
    assert_allclose(found.mean, few.mean, rtol=1e-6)
    assert_allclose(
        to_numpy(found.left_values) / 200_000,
        few.left_values,
        atol=3e-6 * few.left_values[0],
    )
    assert_allclose(
        to_numpy(cs.eigenmatrices(tensor).variances),
        variances,
        atol=1e-5 * variances[0],
    )


def test_autocast_costs_no_accuracy(quick_route, torch, A):
    tensor = quick_route.tensor(A)
    with torch.autocast(tensor.device.type):
        assert largest_error(everything(tensor), A) < 1e-5
        assert torch.is_autocast_enabled(tensor.device.type)


def test_other_dtypes_and_lists(quick_route, torch, rng):
    A = rng.integers(0, 200, size=(20, 3, 4), dtype=np.uint8)
    expected, tensor = cs.csvd(A.astype(float)).left_values, quick_route.tensor(A)
    for data, dtype in (
        (tensor, torch.float64),
        (tensor.bfloat16(), torch.float32),
        (list(tensor), torch.float64),
    ):
        values = cs.csvd(data).left_values
        assert (values.device, values.dtype) == (tensor.device, dtype)
        assert_allclose(to_numpy(values), expected, rtol=1e-5)


def test_host_data_is_streamed(quick_route, torch, A, small_chunks):
    with cs.settings(device=quick_route.device):
        results = everything(A)
        assert cs.csvd(torch.tensor(A)).U.device.type == "cpu"
        assert_same_basis(
            cs.csvd(iter([A[:70], torch.tensor(A[70:])])), cs.csvd(A), 1e-5
        )
    assert {type(result) for result in results} == {np.ndarray}
    assert largest_error(results, A) < 1e-5


def test_streaming_reads_only_two_chunks_ahead(quick_route, A, small_chunks):
    def chunks():
        for start in range(0, len(A), 10):
            read.append(start)
            yield A[start : start + 10]

    read = []
    with cs.settings(device=quick_route.device):
        for done, values in enumerate(
            as_source(chunks()).stream(lambda chunk: chunk.values)
        ):
            assert values.is_cuda == (quick_route.name == "card")
            assert np.array_equal(to_numpy(values), A[10 * done : 10 * done + 10])
            assert len(read) == min(done + 3, 30)


def test_a_fault_in_a_late_chunk_is_placed_and_leaves_no_thread(
    quick_route, A, small_chunks
):
    A[217, 3, 1] = np.nan
    with (
        cs.settings(device=quick_route.device),
        pytest.raises(cs.InputError, match=r"A\[217, 3, 1\] is NaN"),
    ):
        cs.csvd(A)
    assert not [
        thread
        for thread in threading.enumerate()
        if thread.name.startswith("commonsvd-upload")
    ]


def test_several_threads_at_once(quick_route, A, small_chunks):
    def fit(scale):
        with cs.settings(device=quick_route.device):
            return cs.csvd(A * scale).left_values / scale**2

    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(fit, [1, 2, 4])), [fit(1)] * 3, rtol=1e-6)


@pytest.mark.gpu
def test_streaming_takes_bounded_memory_on_the_card(card, torch):
    block = np.random.default_rng(0).random((1 << 18, 8, 8), np.float32) * np.arange(
        1, 9, dtype=np.float32
    )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with cs.settings(device="cuda"):
        basis = cs.csvd(block for _ in range(32))
    assert 0 < torch.cuda.max_memory_allocated() - before < 8 * block.nbytes
    assert_allclose(
        basis.left_values, 32 * cs.csvd(block.astype(float)).left_values, rtol=1e-4
    )


def test_a_full_card_is_one_line(quick_route, torch, A):
    def fill(chunk):
        raise torch.OutOfMemoryError("a long report")

    with pytest.raises(cs.InputError, match="ran out of memory: free some"):
        as_source(quick_route.tensor(A)).reduce(fill, max)


def test_the_command_streams(quick_route, cli, A):
    np.save("A.npy", A)
    cli.json("fit", "A.npy", "-o", "model.npz", "--device", quick_route.device)
    cli.json(
        "apply", "model.npz", "A.npy", "-o", "C.npy", "--device", quick_route.device
    )
    assert_allclose(np.load("C.npy"), cs.csvd(A).transform(A), atol=1e-5)


@pytest.fixture
def refusal(cli, A):
    np.save("A.npy", A)
    return lambda name: cli.error("fit", "A.npy", "-o", "model.npz", "--device", name)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", "mps"])
def test_a_bad_name(refusal, name):
    assert "choose cpu, cuda" in refusal(name)


def test_a_missing_extra(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install '.[gpu]'" in refusal("cuda")


def test_an_absent_card(refusal, torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert "install its CUDA build" in refusal("cuda")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    assert "no card was found" in refusal("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert "from cuda:0 to cuda:1" in refusal("cuda:2")
