"""Explicit 256-bit vectors for Numba kernels. LLVM splits them on processors whose registers are narrower.

A `Vector` holds four float64 or eight float32 lanes and supports + - * /. Kernels pass pointers, not arrays, to their
helpers: that avoids reference counts, and compiles several times faster than leaving loops to the auto-vectoriser.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

VECTOR_BYTES = 32
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.width = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(
            manager,
            kind,
            ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width),
        )


def _scalar_type(kind: Any) -> Any:
    """The number type of an array, a vector, or a pointer to either numbers or vectors."""
    return _scalar_type(kind.dtype) if hasattr(kind, "dtype") else kind


def _call(builder: Any, name: str, arguments: list[Any], result: Any = None) -> Any:
    vector = arguments[-1].type
    suffix = f"v{vector.count}f{8 * VECTOR_BYTES // vector.count}"
    signature = ir.FunctionType(
        result or vector, [argument.type for argument in arguments]
    )
    return builder.call(
        cgutils.get_or_insert_function(
            builder.module, signature, f"llvm.{name}.{suffix}"
        ),
        arguments,
    )


def _lanewise(function: Any, count: int, emit: Callable[..., Any]) -> Any:
    """Make `function` of `count` vectors callable in kernels."""

    def typer(*kinds: Any) -> Any:
        return kinds[0] if all(isinstance(kind, Vector) for kind in kinds) else None

    typers = {
        1: lambda a: typer(a),
        2: lambda a, b: typer(a, b),
        3: lambda a, b, c: typer(a, b, c),
    }
    type_callable(function)(
        lambda context: typers.get(count, lambda a, b, c, d: typer(a, b, c, d))
    )
    lower_builtin(function, *[Vector] * count)(
        lambda context, builder, signature, values: emit(builder, *values)
    )
    return function


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


for _name, _instruction in {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "truediv": "fdiv",
}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _lanewise(_operator, 2, getattr(ir.IRBuilder, _instruction))
_lanewise(operator.neg, 1, ir.IRBuilder.fneg)
_lanewise(abs, 1, lambda builder, a: _call(builder, "fabs", [a]))

fma = _lanewise(
    lambda a, b, c: None, 3, lambda builder, *abc: _call(builder, "fmuladd", list(abc))
)  # a·b + c
exact_fma = _lanewise(
    lambda a, b, c: None, 3, lambda builder, *abc: _call(builder, "fma", list(abc))
)  # one rounding
sqrt = _lanewise(lambda a: None, 1, lambda builder, a: _call(builder, "sqrt", [a]))
if_greater = _lanewise(lambda a, b, then, otherwise: None, 4, _if_greater)
maximum = _lanewise(
    lambda a, b: None, 2, lambda builder, a, b: _if_greater(builder, a, b, a, b)
)
minimum = _lanewise(
    lambda a, b: None, 2, lambda builder, a, b: _if_greater(builder, a, b, b, a)
)


@intrinsic
def width(typing: Any, model: Any) -> Any:
    """The number of lanes for the dtype of an array or pointer."""
    count = Vector(_scalar_type(model)).width
    return types.intp(model), lambda context, *_: context.get_constant(
        types.intp, count
    )


def _data_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(data, context.get_value_type(signature.return_type))


@intrinsic
def numbers(typing: Any, array: Any) -> Any:
    """A pointer to the numbers of a contiguous array, which the caller must keep alive."""
    return types.CPointer(array.dtype)(array), _data_pointer


@intrinsic
def vectors(typing: Any, array: Any) -> Any:
    """A pointer to the vectors of an array from `lanes.allocate`. Index it to load and store them."""
    return types.CPointer(Vector(array.dtype))(array), _data_pointer


@intrinsic
def shift(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""
    return pointer(
        pointer, types.intp
    ), lambda context, builder, signature, values: builder.gep(values[0], [values[1]])


def _splat(context: Any, builder: Any, kind: Vector, number: Any) -> Any:
    empty = context.get_value_type(kind)(ir.Undefined)
    first = builder.insert_element(empty, number, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, kind.width)(None))


@intrinsic
def splat(typing: Any, model: Any, number: Any) -> Any:
    """`number` in every lane, in the dtype of an array, pointer or vector."""
    kind = Vector(_scalar_type(model))
    return kind(model, kind.dtype), lambda context, builder, _, values: _splat(
        context, builder, kind, values[1]
    )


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
    return types.intp(pointer), lambda context, *_: context.get_constant(
        types.intp, count
    )


@intrinsic
def as_numbers(typing: Any, pointer: Any) -> Any:
    """A pointer to vectors as a pointer to their numbers."""
    kind = types.CPointer(_scalar_type(pointer))
    return kind(pointer), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(kind)
    )


@intrinsic
def load(typing: Any, pointer: Any) -> Any:
    """The vector of consecutive numbers at any address."""
    kind = Vector(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            builder.bitcast(values[0], context.get_value_type(kind).as_pointer()),
            align=1,
        )

    return kind(pointer), emit


@intrinsic
def store(typing: Any, pointer: Any, vector: Any) -> Any:
    """The inverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(
            values[1], builder.bitcast(values[0], values[1].type.as_pointer()), align=1
        )
        return context.get_dummy_value()

    return types.void(pointer, vector), emit


@intrinsic
def opaque(typing: Any, index: Any) -> Any:
    """`index`, hidden from the optimiser. It would unroll the loop, give each access a pointer, and spill them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(
            ir.FunctionType(values[0].type, [values[0].type]), "", "=r,0", values, False
        )

    return types.intp(types.intp), emit


def _lane_addresses(
    builder: Any, pointer: Any, stride: Any, last: Any, count: int
) -> list[Any]:
    lanes = (
        builder.select(builder.icmp_signed("<", last, last.type(i)), last, last.type(i))
        for i in range(count)
    )
    return [builder.gep(pointer, [builder.mul(lane, stride)]) for lane in lanes]


@intrinsic
def gather(typing: Any, pointer: Any, stride: Any, last: Any) -> Any:
    """The vector whose lane i is `pointer[min(i, last) * stride]`."""
    kind = Vector(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(kind)(ir.Undefined)
        for lane, address in enumerate(
            _lane_addresses(builder, values[0], values[1], values[2], kind.width)
        ):
            vector = builder.insert_element(vector, builder.load(address), _I32(lane))
        return vector

    return kind(pointer, types.intp, types.intp), emit


@intrinsic
def scatter(typing: Any, pointer: Any, stride: Any, last: Any, vector: Any) -> Any:
    """The inverse of `gather`. Lanes after `last` are dropped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _lane_addresses(
            builder, values[0], values[1], values[2], vector.width
        )
        for lane in reversed(
            range(vector.width)
        ):  # so that lane `last` overwrites those after it
            builder.store(
                builder.extract_element(values[3], _I32(lane)), addresses[lane]
            )
        return context.get_dummy_value()

    return types.void(pointer, types.intp, types.intp, vector), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [
            builder.extract_element(values[0], _I32(lane))
            for lane in range(vector.width)
        ]
        while len(parts) > 1:
            parts = list(
                map(builder.fadd, parts[: len(parts) // 2], parts[len(parts) // 2 :])
            )
        return parts[0]

    return vector.dtype(vector), emit


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start to load the cache line at `pointer`, which need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.prefetch.p0"
        )
        builder.call(function, [address, _I32(0), _I32(2), _I32(1)])
        return context.get_dummy_value()

    return types.void(pointer), emit
