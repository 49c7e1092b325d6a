import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import zoo_snake
from zoo.compiling.files import MOST_FILES, KernelFiles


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


LAB = """
import zoo

@zoo.compiled()
def inner(n):  # it is recursive, so that it is called and not inlined
    return VALUE if n < 2 else max(inner(n - 1), inner(n - 2))

@zoo.compiled()
def outer(n):
    return inner(n)
"""
USE = "import lab; print([lab.outer(5), lab.outer.stats.cache_hits.total()])"


def edit(value):
    Path("lab.py").write_text(LAB.replace("VALUE", str(value)))


@pytest.fixture
def cache_folder(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return Path("__pycache__")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_save_that_fails_costs_only_time(cache_folder):
    edit(3)
    assert python(USE) == [3, 0]
    files = set(cache_folder.iterdir())
    edit(7)
    limit = "from resource import *; setrlimit(RLIMIT_FSIZE, (4096, 4096))"
    assert python(f"{limit}; {USE}") == [7, 0]
    assert set(cache_folder.iterdir()) == files
    assert [python(USE), python(USE)] == [[7, 0], [7, 1]]


@pytest.mark.slow
def test_a_damaged_file_is_compiled_and_written_again(cache_folder):
    edit(3)
    python(USE)
    for file in cache_folder.iterdir():
        file.write_bytes(file.read_bytes()[:1000])
    assert [python(USE), python(USE)] == [[3, 0], [3, 1]]


@pytest.mark.slow
def test_cached_code_from_before_and_after_an_edit_stays_apart_in_one_process():
    for value in (3, 7):
        edit(value)
        python(USE)
    Path("later.py").write_text(Path("lab.py").read_text())
    edit(3)
    code = (
        "import importlib, shutil, lab; before = lab.outer(5); shutil.copy('later.py', 'lab.py')\n"
        "importlib.reload(lab); print([before, lab.outer(5), lab.outer.stats.cache_hits.total()])"
    )
    assert python(code) == [3, 7, 1]


@pytest.mark.slow
def test_a_recursive_call_that_numba_cannot_load_works_at_the_next_start_too():
    Path("lab.py").write_text(
        LAB.replace("VALUE", "3").replace("return inner(n)", "return inner(5)")
    )
    assert [python(USE)[0], python(USE)[0]] == [3, 3]


@pytest.mark.slow
def test_each_kind_of_processor_has_its_own_code(monkeypatch):
    edit(3)
    for hits in (0, 1):
        assert python(USE) == [3, hits]
        with monkeypatch.context() as patch:
            patch.setenv("NUMBA_CPU_NAME", "generic")
            assert python(USE) == [3, hits]


def test_no_changed_byte_and_no_file_of_another_key_is_read():
    files = KernelFiles(Path("cache"), "kernel")
    files.write("one", b"code")
    (path,) = Path("cache").iterdir()
    intact = path.read_bytes()
    for index, byte in enumerate(intact):
        for rest in (b"", bytes([byte ^ 1]) + intact[index + 1 :]):
            path.write_bytes(intact[:index] + rest)
            assert files.read("one") is None
    files.write("two", b"other code")
    for path in Path("cache").iterdir():
        path.write_bytes(intact)
    assert (files.read("one"), files.read("two")) == (b"code", None)


def test_old_files_go_and_those_in_use_stay():
    def age(seconds):
        for path in Path("cache").iterdir():
            os.utime(path, (path.stat().st_mtime - seconds,) * 2)

    files, other = KernelFiles(Path("cache"), "kernel"), KernelFiles(Path("cache"), "renamed")
    other.write("key", b"code")
    Path("cache/module.pyc").touch()
    for edits in range(100):
        files.write(str(edits), b"code")
        age(60)
        assert files.read("0") == b"code"
    assert len(list(Path("cache").iterdir())) == MOST_FILES + 2
    age(365 * 24 * 3600)
    files.read("0"), files.write("new", b"code")
    kept = sorted(path.name.partition("-")[0] for path in Path("cache").iterdir())
    assert kept == ["kernel", "kernel", "module.pyc"]
