"""Compiles functions with numba, with a disk cache that is never out of date.

numba freezes into a kernel the globals that it reads and the functions that it calls, but its own
cache watches only the file that defines the kernel. This one is keyed on all that is frozen.
"""

import logging
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import RuntimeLinker
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps

from zoo.compiling.files import KernelFiles
from zoo.compiling.fingerprint import Fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger("zoo")

# numba tells the symbols of two functions of one name apart by a number, which each process counts
# from 1. Cached code from before and after an edit would then link to each other's functions.
FunctionIdentity._unique_ids = count(secrets.randbits(60))


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile a function with `numba.njit`, and cache the machine code on disk.

    It compiles again when a constant that it reads or a function that it calls has changed, in
    any file. numba keeps the code beside the source, or else in the user's cache folder. If it
    can write to neither, as in some containers, each process compiles for itself.
    """

    def decorate(function: Function) -> Function:
        kernel: Any = numba.njit(**options)(function)
        if kernel is not function:  # NUMBA_DISABLE_JIT leaves it as it is
            try:
                kernel._cache = KernelCache(kernel)
            except (RuntimeError, OSError):  # there is no folder for a cache
                kernel._cache = NoCache()
        return cast(Function, kernel)

    return decorate


@cache
def _say_once(outlook: str = "Later runs reuse it.") -> None:
    log.warning("Compiling for this machine, which takes a few seconds. %s", outlook)


@cache
def _say_unsaved(folder: str, reason: str) -> None:
    log.warning("Compiled code cannot be kept in %s (%s). It will compile again.", folder, reason)


class NoCache(NullCache):
    def load_overload(self, sig: object, target_context: object) -> None:
        _say_once("To keep the result, set NUMBA_CACHE_DIR to a folder that you can write to.")


class KernelCache(FunctionCache):
    """A cache in numba's folder, whose files are named for all that the machine code depends on."""

    def __init__(self, kernel: Dispatcher) -> None:
        super().__init__(kernel.py_func)  # type: ignore[no-untyped-call]
        self._kernel = kernel
        self._digests: set[str] = set()  # fingerprints that this process compiled or loaded
        self._source_stamp = self._impl.locator.get_source_stamp()
        name = self._impl.filename_base.rpartition("-")[0]  # without its line number
        self._files = KernelFiles(Path(self.cache_path), name)

    def _key(self, sig: object, codegen: Any) -> str:
        digest = Fingerprint(self._kernel).digest
        self._digests.add(digest)
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        switches = [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT")]
        return repr((sig, digest, self._source_stamp, codegen.magic_tuple(), versions, switches))

    def load_overload(self, sig: object, target_context: Any) -> object:
        target_context.refresh()
        if stored := self._files.read(self._key(sig, target_context.codegen())):
            with suppress(Exception):  # as when it refers to a class that is gone
                stored_sig, code = pickle.loads(stored)
                if stored_sig == sig:  # two types can have one name
                    return self._impl.rebuild(target_context, code)
        _say_once()
        return None

    def save_overload(self, sig: object, data: Any) -> None:
        """Save the kernel, unless it links one that froze other values, as under a test's patch."""
        fingerprint = Fingerprint(self._kernel)
        caches = [kernel._cache for kernel in fingerprint.kernels]
        if any(isinstance(each, KernelCache) and each._is_outdated() for each in caches):
            return
        # numba links some recursive calls only while it compiles, so loaded code would crash.
        if fingerprint.is_recursive or not fingerprint.is_complete:
            return
        try:
            if self._impl.check_cachable(data):
                stored = dumps((sig, self._impl.reduce(data)))
                if RuntimeLinker.PREFIX.encode() not in stored:  # the mark of such a call
                    self._files.write(self._key(sig, data.codegen), stored)
        except Exception as error:
            _say_unsaved(self.cache_path, getattr(error, "strerror", None) or repr(error))

    def _is_outdated(self) -> bool:
        return bool(self._digests - {Fingerprint(self._kernel).digest})
