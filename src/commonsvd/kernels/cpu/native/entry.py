"""The C function through which Python calls a kernel. See `machine_code.py`."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from commonsvd.kernels.cpu.native.machine_code import ENTRY

_WORD = cgutils.intp_t
_ADDRESS = cgutils.voidptr_t

# The start of NumPy's `PyArrayObject`, which its binary interface fixes.
_ARRAY_OBJECT = ir.LiteralStructType(
    [
        ir.ArrayType(cgutils.int8_t, object.__basicsize__),
        _ADDRESS,  # the data
        cgutils.int32_t,  # the number of axes
        _WORD.as_pointer(),  # the shape
        _WORD.as_pointer(),  # the strides
    ]
)
_DATA = 1
_SHAPE = 3
_STRIDES = 4


def _leaves(kind: Any) -> Iterator[Any]:
    """The types of the arrays and numbers in a type that may be a tuple."""
    if isinstance(kind, types.BaseTuple):
        for part in kind:
            yield from _leaves(part)
    elif kind != types.none:
        yield kind


def result_format(kind: Any) -> str:
    """The `struct` format of what a kernel returns."""
    parts = list(kind) if isinstance(kind, types.BaseTuple) else list(_leaves(kind))
    if not all(
        isinstance(part, types.Integer | types.Float | types.Boolean) for part in parts
    ):
        raise TypeError(
            f"a kernel returns only real numbers, not {kind}: pass it an array to fill"
        )
    return "".join(as_dtype(types.unliteral(part)).char for part in parts)


def _c_type(context: Any, kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return _ARRAY_OBJECT.as_pointer()
    return context.get_data_type(kind)


def _array(context: Any, builder: Any, kind: Any, source: Any) -> Any:
    """Numba's view of a NumPy array, which the caller keeps alive."""

    def field(index: int) -> Any:
        return builder.load(cgutils.gep_inbounds(builder, source, 0, index))

    def each_axis(index: int) -> list[Any]:
        first = field(index)
        return [
            builder.load(builder.gep(first, [_WORD(axis)])) for axis in range(kind.ndim)
        ]

    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.bitcast(field(_DATA), array.data.type),
        shape=each_axis(_SHAPE),
        strides=each_axis(_STRIDES),
        itemsize=context.get_abi_sizeof(context.get_data_type(kind.dtype)),
        meminfo=None,
    )
    return array._getvalue()


def _argument(context: Any, builder: Any, kind: Any, given: Iterator[Any]) -> Any:
    """One argument of the kernel, from the next arguments of the entry."""
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        parts = [_argument(context, builder, part, given) for part in kind]
        return context.make_tuple(builder, kind, parts)
    if isinstance(kind, types.Array):
        return _array(context, builder, kind, next(given))
    return context.get_data_as_value(builder, kind, next(given))


def entry_module(compiled: Any) -> ir.Module:
    """The entry of a function that Numba has compiled."""
    context = compiled.target_context
    returned = compiled.signature.return_type
    kinds = compiled.signature.args
    c_types = [_c_type(context, leaf) for kind in kinds for leaf in _leaves(kind)]
    module = ir.Module()
    entry = ir.Function(module, ir.FunctionType(_ADDRESS, [_ADDRESS, *c_types]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())

    given = iter(entry.args)
    results = next(given)
    arguments = [_argument(context, builder, kind, given) for kind in kinds]
    status, value = context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, arguments
    )
    with builder.if_then(status.is_error):
        builder.ret(builder.bitcast(status.excinfoptr, _ADDRESS))
    if returned != types.none:
        data = context.get_value_as_data(builder, returned, value)
        builder.store(data, builder.bitcast(results, data.type.as_pointer()), align=1)
    builder.ret(_ADDRESS(None))
    return module
