"""Lists the names through which a function's code can reach other objects."""

import dis
import importlib
import sys
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType

from torch.utils.hooks import RemovableHandle

# Their own variables are no concern of a recording, but what they read of its objects is.
LIBRARIES = "torch", "numpy", "typing", "typing_extensions", "abc", "functools", "contextlib"
MODES = "zoo.protocols.modes", "zoo.nn.mode_dependence"
TRUSTED = *LIBRARIES, *MODES, "dataclasses", "enum", "collections"
# These serve the recording. The last lists each operator when a dispatch mode first meets it.
OWN = "zoo_compiled", "zoo.recording", "torch._library", "torch._ops", "torch.jit._builtins"
NUMBERS_A_HOOK = RemovableHandle.__init__.__code__  # with a counter that no result depends on
WHOLE_DICT = {"vars", "__dict__"}


@dataclass(frozen=True, eq=False)
class Scope:
    attributes: frozenset[str] = frozenset()  # that it may read
    stored: frozenset[str] = frozenset()  # attributes and globals that it sets
    globals: frozenset[str] = frozenset()
    imports: tuple[ModuleType, ...] = ()
    is_trusted: bool = True  # to keep no state of its own that its results depend on
    reads_all: bool = False  # as `vars` does
    probed: frozenset[str] = frozenset()  # that `getattr` or `hasattr` asks for, and may not find
    not_called: frozenset[str] = frozenset()  # globals that it uses other than by calling them
    catches: bool = False
    is_zoos: bool = False
    is_standard: bool = False  # True for any other code of Python's own library


BY_NO_NAME = Scope()
_scopes: dict[int, tuple[CodeType, Scope | None]] = {}  # a code object is slow to hash


def is_library(module: str) -> bool:
    return _is_within(module, LIBRARIES)


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))


def scope_of(frame: FrameType) -> Scope | None:
    """Return None for the backend's own code, and for Python's where it serves a library."""
    code = frame.f_code
    if id(code) not in _scopes:
        _scopes[id(code)] = code, _new_scope(code, str(frame.f_globals.get("__name__")))
    scope = _scopes[id(code)][1]
    if scope and scope.is_standard and frame.f_back:
        of_caller = scope_of(frame.f_back)
        return scope if of_caller and not of_caller.is_trusted else None
    return scope


def _new_scope(code: CodeType, module: str) -> Scope | None:
    """Nested functions count towards their parent."""
    if _is_within(module, OWN) or code is NUMBERS_A_HOOK:
        return None
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
    names = frozenset(name for each in codes for name in each.co_names)
    if _is_within(module, TRUSTED):
        keys = (
            {each for each in code.co_consts if isinstance(each, str)} if names & WHOLE_DICT else ()
        )
        return Scope(names.union(keys), globals=names)

    read, stored, of_module, imports = set[str](), set[str](), set[str](), []
    reads_all, catches, previous = bool(names & WHOLE_DICT), "suppress" in names, ""
    not_called = set[str]()
    for instruction in (step for each in codes for step in dis.get_instructions(each)):
        op, name = instruction.opname, instruction.argval
        if op == "IMPORT_NAME":
            imports += _imported(name)
        elif op in ("LOAD_GLOBAL", "LOAD_NAME"):
            of_module.add(name)
            if "NULL" not in instruction.argrepr:
                not_called.add(name)
        elif instruction.opcode in dis.hasname:
            (stored if op.startswith(("STORE", "DELETE")) else read).add(name)
        catches |= op == "CHECK_EXC_MATCH" or (previous, op) == ("PUSH_EXC_INFO", "POP_TOP")
        previous = op
        reads_all |= op == "MATCH_CLASS"  # which reads attributes that the class names
    return Scope(
        *(frozenset(read), frozenset(stored), frozenset(of_module), tuple(imports)),
        is_trusted=False,
        reads_all=reads_all,
        not_called=frozenset(not_called),
        is_zoos=module.partition(".")[0] == "zoo",
        catches=catches,
        is_standard=module.partition(".")[0] in sys.stdlib_module_names,
    )


def _imported(name: str) -> list[ModuleType]:
    try:
        return [importlib.import_module(name), sys.modules[name.partition(".")[0]]]
    except (ImportError, ValueError):  # as for a relative import
        return [module for key, module in [*sys.modules.items()] if key.endswith(f".{name}")]
