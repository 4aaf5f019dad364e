"""Explicit vectors for Numba, behind `vector/simd.py`. docs/kernels.md explains them.

A `Vector` fills one register of AVX2 or AVX-512, and supports + - * /. LLVM splits it
on processors whose registers are narrower. Kernels pass pointers, not arrays, to
their helpers: that avoids reference counts, and compiles several times faster than
leaving loops to the auto-vectoriser.

Each `@intrinsic` is called with the types of its arguments while a kernel is compiled.
It returns their signature, and a function `emit` that writes the LLVM instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

from commonsvd.kernels.cpu.native.processor import VECTOR_BYTES

_I32 = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()

# The arguments of `llvm.prefetch`: data, to be read, kept in the second-level cache.
_FOR_READING = _I32(0)
_SECOND_LEVEL = _I32(2)
_DATA_CACHE = _I32(1)


class Vector(types.Type):
    """Numba's type for one register of numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.width = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.width))


def _scalar_type(kind: Any) -> Any:
    """The number type of an array, a vector, or a pointer to numbers or vectors."""
    return _scalar_type(kind.dtype) if hasattr(kind, "dtype") else kind


def _declared(builder: Any, name: str, signature: Any) -> Any:
    """One of LLVM's own functions, declared in the module at its first use."""
    if name in builder.module.globals:
        return builder.module.get_global(name)
    return ir.Function(builder.module, signature, name)


def _llvm_function(name: str) -> Callable[..., Any]:
    """Emits a call of `llvm.<name>` on vectors, such as `llvm.sqrt.v4f64`."""

    def emit(builder: Any, *arguments: Any) -> Any:
        vector = arguments[0].type
        bits = 8 * VECTOR_BYTES // vector.count
        signature = ir.FunctionType(vector, [vector] * len(arguments))
        function = _declared(builder, f"llvm.{name}.v{vector.count}f{bits}", signature)
        return builder.call(function, arguments)

    return emit


def _lanewise(function: Any, count: int, emit: Callable[..., Any]) -> Any:
    """Make `function` of `count` vectors callable in kernels, where `emit` is its code.

    The function itself is only a name for Numba to recognise, and is never run.
    """

    def result_type(*kinds: Any) -> Any:
        return kinds[0] if all(isinstance(kind, Vector) for kind in kinds) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *values)

    # Numba reads the number of arguments from the typer's own parameters.
    typer = {
        1: lambda a: result_type(a),
        2: lambda a, b: result_type(a, b),
        3: lambda a, b, c: result_type(a, b, c),
        4: lambda a, b, c, d: result_type(a, b, c, d),
    }[count]
    type_callable(function)(lambda context: typer)
    lower_builtin(function, *[Vector] * count)(lower)
    return function


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _if_greater(builder, a, b, a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return _if_greater(builder, a, b, b, a)


_lanewise(operator.add, 2, ir.IRBuilder.fadd)
_lanewise(operator.iadd, 2, ir.IRBuilder.fadd)
_lanewise(operator.sub, 2, ir.IRBuilder.fsub)
_lanewise(operator.isub, 2, ir.IRBuilder.fsub)
_lanewise(operator.mul, 2, ir.IRBuilder.fmul)
_lanewise(operator.imul, 2, ir.IRBuilder.fmul)
_lanewise(operator.truediv, 2, ir.IRBuilder.fdiv)
_lanewise(operator.itruediv, 2, ir.IRBuilder.fdiv)
_lanewise(operator.neg, 1, ir.IRBuilder.fneg)
_lanewise(abs, 1, _llvm_function("fabs"))

# a·b + c, fused where the processor can.
fma = _lanewise(lambda a, b, c: None, 3, _llvm_function("fmuladd"))
# a·b + c with one rounding on every processor.
exact_fma = _lanewise(lambda a, b, c: None, 3, _llvm_function("fma"))
sqrt = _lanewise(lambda a: None, 1, _llvm_function("sqrt"))
if_greater = _lanewise(lambda a, b, then, otherwise: None, 4, _if_greater)
maximum = _lanewise(lambda a, b: None, 2, _maximum)
minimum = _lanewise(lambda a, b: None, 2, _minimum)


def _constant(count: int) -> Callable[..., Any]:
    """Emits a whole number that is known when the kernel is compiled."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.intp, count)

    return emit


@intrinsic
def width(typing: Any, model: Any) -> Any:
    """The number of lanes for the dtype of an array or pointer."""
    return types.intp(model), _constant(Vector(_scalar_type(model)).width)


def _data_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(data, context.get_value_type(signature.return_type))


@intrinsic
def numbers(typing: Any, array: Any) -> Any:
    """A pointer to the numbers of a contiguous array, which must be kept alive."""
    return types.CPointer(array.dtype)(array), _data_pointer


@intrinsic
def vectors(typing: Any, array: Any) -> Any:
    """A pointer to the vectors of an array from `lanes.allocate`.

    Index it to load and store them.
    """
    return types.CPointer(Vector(array.dtype))(array), _data_pointer


@intrinsic
def shift(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.intp), emit


def _splat(context: Any, builder: Any, kind: Vector, number: Any) -> Any:
    empty = context.get_value_type(kind)(ir.Undefined)
    first = builder.insert_element(empty, number, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, kind.width)(None))


@intrinsic
def splat(typing: Any, model: Any, number: Any) -> Any:
    """`number` in every lane, in the dtype of an array, pointer or vector."""
    kind = Vector(_scalar_type(model))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _splat(context, builder, kind, values[1])

    return kind(model, kind.dtype), emit


@intrinsic
def element(typing: Any, pointer: Any, index: Any) -> Any:
    """`pointer[index]` as a vector: a number goes into every lane."""
    kind = Vector(_scalar_type(pointer))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(builder.gep(values[0], [values[1]]))
        return value if pointer.dtype == kind else _splat(context, builder, kind, value)

    return kind(pointer, types.intp), emit


@intrinsic
def per_vector(typing: Any, pointer: Any) -> Any:
    """How many of a pointer's elements make one vector."""
    count = 1 if isinstance(pointer.dtype, Vector) else Vector(pointer.dtype).width
    return types.intp(pointer), _constant(count)


@intrinsic
def as_numbers(typing: Any, pointer: Any) -> Any:
    """A pointer to vectors as a pointer to their numbers."""
    kind = types.CPointer(_scalar_type(pointer))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(kind))

    return kind(pointer), emit


@intrinsic
def load(typing: Any, pointer: Any) -> Any:
    """The vector of consecutive numbers at any address."""
    kind = Vector(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(values[0], context.get_value_type(kind).as_pointer())
        return builder.load(address, align=1)

    return kind(pointer), emit


@intrinsic
def store(typing: Any, pointer: Any, vector: Any) -> Any:
    """The inverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(values[0], values[1].type.as_pointer())
        builder.store(values[1], address, align=1)
        return context.get_dummy_value()

    return types.void(pointer, vector), emit


@intrinsic
def opaque(typing: Any, index: Any) -> Any:
    """`index`, hidden from the optimiser.

    Otherwise it would unroll the loop, give each access a pointer, and spill them.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Empty assembly, whose result is in the register of its argument.
        identity = ir.FunctionType(values[0].type, [values[0].type])
        return builder.asm(identity, "", "=r,0", values, side_effect=False)

    return types.intp(types.intp), emit


def _lane_addresses(
    builder: Any, pointer: Any, stride: Any, last: Any, count: int
) -> list[Any]:
    """For each lane i, the address of `pointer[min(i, last) * stride]`."""
    addresses = []
    for i in range(count):
        lane = last.type(i)
        lane = builder.select(builder.icmp_signed("<", last, lane), last, lane)
        addresses.append(builder.gep(pointer, [builder.mul(lane, stride)]))
    return addresses


@intrinsic
def gather(typing: Any, pointer: Any, stride: Any, last: Any) -> Any:
    """The vector whose lane i is `pointer[min(i, last) * stride]`."""
    kind = Vector(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(kind)(ir.Undefined)
        start, step, last_lane = values
        addresses = _lane_addresses(builder, start, step, last_lane, kind.width)
        for lane, address in enumerate(addresses):
            vector = builder.insert_element(vector, builder.load(address), _I32(lane))
        return vector

    return kind(pointer, types.intp, types.intp), emit


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """A square of vectors, by swapping the corners of ever larger blocks."""
    count = len(rows)
    rows = list(rows)
    mask = ir.VectorType(_I32, count)
    block = 1
    while block < count:
        low = [count + j - block if j & block else j for j in range(count)]
        high = [index + block for index in low]
        for i in range(count):
            if not i & block:
                pair = rows[i], rows[i + block]
                rows[i] = builder.shuffle_vector(*pair, mask(low))
                rows[i + block] = builder.shuffle_vector(*pair, mask(high))
        block *= 2
    return rows


@intrinsic
def gather_run(typing: Any, pointer: Any, stride: Any, last: Any) -> Any:
    """What `gather` gives at as many consecutive addresses as there are lanes."""
    kind = Vector(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        to_vector = context.get_value_type(kind).as_pointer()
        start, step, last_lane = values
        rows = [
            builder.load(builder.bitcast(address, to_vector), align=1)
            for address in _lane_addresses(builder, start, step, last_lane, kind.width)
        ]
        columns = _transposed(builder, rows)
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(kind, kind.width)(pointer, types.intp, types.intp), emit


@intrinsic
def scatter(typing: Any, pointer: Any, stride: Any, last: Any, vector: Any) -> Any:
    """The inverse of `gather`. Lanes after `last` are dropped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, step, last_lane, lanes = values
        addresses = _lane_addresses(builder, start, step, last_lane, vector.width)
        # Backward, so that lane `last` overwrites those after it.
        for lane in reversed(range(vector.width)):
            builder.store(builder.extract_element(lanes, _I32(lane)), addresses[lane])
        return context.get_dummy_value()

    return types.void(pointer, types.intp, types.intp, vector), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        half = vector.width // 2
        while half:
            mask = ir.VectorType(_I32, half)
            low = builder.shuffle_vector(sums, sums, mask(list(range(half))))
            high = builder.shuffle_vector(sums, sums, mask(list(range(half, 2 * half))))
            sums = builder.fadd(low, high)
            half //= 2
        return builder.extract_element(sums, _I32(0))

    return vector.dtype(vector), emit


@intrinsic
def any_greater(typing: Any, a: Any, b: Any) -> Any:
    """Whether a > b in any lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *values), ir.IntType(a.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(a, b), emit


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start to load the cache line at `pointer`, which need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(values[0], _BYTE_POINTER)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = _declared(builder, "llvm.prefetch.p0", kind)
        builder.call(function, [address, _FOR_READING, _SECOND_LEVEL, _DATA_CACHE])
        return context.get_dummy_value()

    return types.void(pointer), emit
