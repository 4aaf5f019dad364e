"""Compiling a kernel with Numba, into an object file that needs only the C library."""

import types
from collections.abc import Iterator
from functools import cache
from typing import Any

import numba
from llvmlite import binding

from commonsvd.kernels.cpu.native import instructions
from commonsvd.kernels.cpu.native.definitions import Definition, Instruction
from commonsvd.kernels.cpu.native.entry import entry_module, result_format
from commonsvd.kernels.cpu.native.machine_code import ENTRY, MachineCode
from commonsvd.kernels.cpu.native.processor import target_machine
from commonsvd.kernels.cpu.native.runtime import runtime_module

_OPTIONS = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
_NUMBAS_OWN = ("numba_", "NRT_")


def _names(code: types.CodeType) -> Iterator[str]:
    """The global names that a function may use, in its inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


@cache
def dispatcher(definition: Definition) -> Any:
    """Numba's function for a kernel, which sees Numba's own for those that it calls."""
    function = definition.function
    scope = dict(function.__globals__)
    for name in _names(function.__code__):
        value = scope.get(name)
        if isinstance(value, Definition):
            scope[name] = dispatcher(value)
        elif isinstance(value, Instruction):
            scope[name] = getattr(instructions, value.name)
    copy = types.FunctionType(
        function.__code__, scope, None, function.__defaults__, function.__closure__
    )
    return numba.njit(**(_OPTIONS | definition.options))(copy)


def linked_module(definition: Definition, arguments: tuple) -> tuple[Any, str]:
    """LLVM's module of the kernel with its C entry, and the format of its results."""
    signature = tuple(numba.typeof(argument) for argument in arguments)
    function = dispatcher(definition)
    function.compile(signature)
    compiled = function.overloads[signature]
    name = definition.function.__name__
    if compiled.library.has_dynamic_globals:
        raise TypeError(f"the kernel {name} uses a large global array: pass it in")

    module = binding.parse_assembly(function.inspect_llvm(signature))
    for part in (entry_module(compiled), runtime_module()):
        parsed = binding.parse_assembly(str(part))
        parsed.triple = module.triple
        parsed.data_layout = module.data_layout
        module.link_in(parsed)
    _keep_only_the_entry(module)

    wanted = [each.name for each in module.functions if each.is_declaration]
    missing = [symbol for symbol in wanted if symbol.startswith(_NUMBAS_OWN)]
    if missing:
        raise TypeError(f"{name} needs Numba's own {missing}: see docs/kernels.md")
    return module, result_format(compiled.signature.return_type)


def _keep_only_the_entry(module: Any) -> None:
    """Helpers are inlined by now, and their own copies would only be translated too."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY:
            value.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=0)
    builder = binding.create_pass_builder(target_machine(), options)
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)


def compile_kernel(definition: Definition, arguments: tuple) -> MachineCode:
    module, results = linked_module(definition, arguments)
    return MachineCode(target_machine().emit_object(module), results)
