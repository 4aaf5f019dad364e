"""The few functions of Numba's runtime that kernels call, written on the C library.

They let a kernel allocate work arrays and raise errors where Numba is not loaded.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

_WORD = cgutils.intp_t
_ADDRESS = cgutils.voidptr_t
_VOID = ir.VoidType()

# Numba's record of an allocation has six words, of which compiled code reads three.
_RECORD_BYTES = 6 * _WORD.width // 8
_REFERENCES = 0
_DATA = 3
_SIZE = 4
_ALIGNMENT = 64  # a cache line, and at least what Numba asks for

# Only Numba's own Python wrapper calls these, to put values into an error's message.
_NEVER_CALLED = ("numba_unpickle", "numba_runtime_build_excinfo_struct")


def _declare(module: ir.Module, name: str, returned: Any, *arguments: Any) -> Any:
    return ir.Function(module, ir.FunctionType(returned, arguments), name)


def _define(module: ir.Module, name: str, returned: Any, *arguments: Any) -> Any:
    function = _declare(module, name, returned, *arguments)
    return ir.IRBuilder(function.append_basic_block())


def _define_allocation(builder: Any, malloc: Any) -> None:
    """One block holds the record, and after it the aligned data."""
    size = builder.function.args[0]
    extra = _WORD(_RECORD_BYTES + _ALIGNMENT)
    block = builder.call(malloc, [builder.add(size, extra)])
    with builder.if_then(cgutils.is_not_null(builder, block)):
        latest = builder.add(builder.ptrtoint(block, _WORD), extra)
        data = builder.and_(latest, _WORD(-_ALIGNMENT))
        record = builder.bitcast(block, _WORD.as_pointer())
        for index, value in {_REFERENCES: _WORD(1), _DATA: data, _SIZE: size}.items():
            builder.store(value, builder.gep(record, [_WORD(index)]))
    builder.ret(block)


def runtime_module() -> ir.Module:
    module = ir.Module()
    malloc = _declare(module, "malloc", _ADDRESS, _WORD)
    free = _declare(module, "free", _VOID, _ADDRESS)
    _define_allocation(_define(module, "NRT_MemInfo_alloc", _ADDRESS, _WORD), malloc)
    name = "NRT_MemInfo_alloc_aligned"
    _define_allocation(_define(module, name, _ADDRESS, _WORD, cgutils.int32_t), malloc)

    builder = _define(module, "NRT_Allocate", _ADDRESS, _WORD)
    builder.ret(builder.call(malloc, builder.function.args))
    for name in ("NRT_MemInfo_call_dtor", "NRT_Free"):
        builder = _define(module, name, _VOID, _ADDRESS)
        builder.call(free, builder.function.args)
        builder.ret_void()
    for name in _NEVER_CALLED:
        _define(module, name, _VOID).unreachable()
    return module
