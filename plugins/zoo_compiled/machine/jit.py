"""Compiles loop nests with LLVM, which numba brings along. Each takes a few milliseconds."""

import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

from llvmlite import binding

from zoo_compiled.machine.loops import generate
from zoo_compiled.machine.nests import Nest

_addresses: dict[Nest, int] = {}
_lock = threading.Lock()


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def addresses_of(nests: Iterable[Nest]) -> dict[Nest, int]:
    """Return where each nest is as a C function. Those that are new are compiled together."""
    with _lock:
        new = [nest for nest in dict.fromkeys(nests) if nest not in _addresses]
        names = {nest: f"zoo_loop_{len(_addresses) + index}" for index, nest in enumerate(new)}
        if new:
            functions, declarations = zip(*map(generate, new, names.values()), strict=True)
            text = "\n".join([*functions, *sorted(set().union(*declarations))])
            engine = _engine()
            engine.add_module(binding.parse_assembly(text))
            engine.finalize_object()
            _addresses.update({nest: engine.get_function_address(names[nest]) for nest in new})
        return _addresses
