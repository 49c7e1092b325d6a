import json
import subprocess
import sys
from pathlib import Path

import pytest

import zoo_snake


@pytest.mark.slow
def test_snake_plays_where_no_cache_can_be_written(monkeypatch):
    """Put files where the cache folders go, since permissions would not stop root."""
    Path("zoo_snake").mkdir()
    for source in Path(zoo_snake.__file__).parent.glob("*.py"):
        Path("zoo_snake", source.name).write_bytes(source.read_bytes())
    for name in ("zoo_snake/__pycache__", "home"):
        Path(name).touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    code = (
        "import zoo, zoo_snake; print(zoo_snake.__file__, zoo.make('snake').reset()[1]['length'])"
    )
    words = [sys.executable, "-c", code]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert result.stdout == f"{Path('zoo_snake/__init__.py').absolute()} 3\n"
    assert result.stderr.count("set NUMBA_CACHE_DIR") == 1


CONSTANTS = """
import enum
from typing import NamedTuple

import numba
import numpy as np
from numba.extending import overload, register_jitable

import zoo

NUMBER = VALUE
TABLE = np.zeros(2000)
TABLE[1000] = VALUE
NESTED = (0, (1.5, VALUE))

class Speed(enum.IntEnum):
    TOP = VALUE

class Rules(NamedTuple):
    speed: int = VALUE

RULES = Rules()

@numba.njit
def deepest():
    return NUMBER

@zoo.compiled()
def calls_deeper():
    return deepest()

@zoo.compiled(inline="always")
def inlined():
    return VALUE

@zoo.compiled()
def with_default(speed=VALUE):
    return speed

@register_jitable
def helper():
    return VALUE

def stub():
    raise NotImplementedError

@overload(stub)
def _stub():
    return lambda: VALUE

@numba.vectorize
def ufunc(x):
    return x + VALUE
"""
READS = [
    "NUMBER",
    "constants.NUMBER",
    "constants.TABLE[1000]",
    "constants.NESTED[1][1]",
    "constants.Speed.TOP.value",
    "constants.RULES.speed",
    "constants.calls_deeper()",
    "constants.inlined()",
    "constants.with_default()",
    "constants.helper()",
    "constants.stub()",
    "constants.ufunc(0)",
    "(lambda: NUMBER)()",
    "recursive(len(constants.TABLE))",
]
KERNELS = """
import json

import constants
import zoo
from constants import NUMBER

def closing_over(function):
    @zoo.compiled()
    def kernel():
        return function()
    return kernel

@zoo.compiled()
def recursive(n):
    return NUMBER if n == 0 else recursive(n - 1)

kernels = [closing_over(constants.calls_deeper)]
"""


def python(code):
    """Run `code` without bytecode files, which miss an edit in the same second."""
    result = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.slow
def test_kernels_follow_edits_to_other_files_and_otherwise_load_from_the_cache():
    definitions = [
        f"@zoo.compiled()\ndef kernel{i}():\n    return {read}\nkernels.append(kernel{i})\n"
        for i, read in enumerate(READS)
    ]
    Path("kernels.py").write_text(KERNELS + "".join(definitions))
    report = "print(json.dumps([(k(), len(k.stats.cache_hits)) for k in kernels]))"
    for value, hits in ((3, 0), (7, 0), (7, 1)):
        Path("constants.py").write_text(CONSTANTS.replace("VALUE", str(value)))
        assert python(f"from kernels import *; {report}") == [[value, hits]] * (len(READS) + 1)


@pytest.mark.slow
def test_a_constant_that_was_patched_for_a_while_does_not_reach_the_next_start():
    Path("patched.py").write_text(
        "import zoo\nSPEED = 3\n"
        "@zoo.compiled()\ndef inner():\n    return SPEED\n"
        "@zoo.compiled()\ndef outer():\n    return inner()\n"
    )
    assert python("import patched as p; p.SPEED = 7; p.inner(); p.SPEED = 3; print(p.outer())") == 7
    assert python("import patched; print(patched.outer())") == 3


@pytest.mark.slow
def test_kernels_run_as_python_when_the_jit_is_off(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert python("import zoo; print(zoo.compiled()(lambda: 3)())") == 3
