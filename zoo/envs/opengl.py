"""Lets MuJoCo draw on a Linux machine that has no display.

Unless MUJOCO_GL is set, MuJoCo and Gymnasium draw through GLFW, which needs a display. Setting that
variable would be too late for a program that has imported MuJoCo, and would load OpenGL into every
process that only trains. So the backend is chosen when an env first asks GLFW for a context.
"""

import os
import subprocess
import sys
import warnings
from functools import cache
from importlib import import_module

from zoo.errors import ZooError

BACKENDS = "egl", "osmesa"  # EGL comes first, as it can use a GPU
PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
"""
PROBE_TIMEOUT = 60  # seconds


def allow_headless_mujoco() -> None:
    """If MuJoCo is imported, have it fall back from GLFW to EGL or OSMesa. This loads neither."""
    glfw_backend = sys.modules.get("mujoco.glfw")
    if glfw_backend and sys.platform.startswith("linux") and not os.environ.get("MUJOCO_GL"):
        glfw_backend.GLContext.__new__ = staticmethod(_new_context)


def _new_context(glfw_context: type, *arguments: int, **keywords: int) -> object:
    if _has_display():
        return object.__new__(glfw_context)
    if backend := _working_backend():
        return import_module(f"mujoco.{backend}").GLContext(*arguments, **keywords)
    return MissingContext()


def _has_display() -> bool:
    """Return True if GLFW finds a display. DISPLAY can name a server that is gone."""
    with warnings.catch_warnings(action="ignore"):
        return bool(import_module("glfw").init())


@cache
def _working_backend() -> str | None:
    """Try each backend in a new process, as a driver can crash and PyOpenGL binds only once."""
    path = os.pathsep.join(filter(None, sys.path))
    for backend in BACKENDS:
        try:
            subprocess.run(
                [sys.executable, "-P", "-c", PROBE],
                env={**os.environ, "MUJOCO_GL": backend, "PYTHONPATH": path},
                capture_output=True,
                check=True,
                timeout=PROBE_TIMEOUT,
            )
        except subprocess.SubprocessError:
            continue
        return backend
    return None


class MissingContext:
    """Raises on first use, because Gymnasium hides an error in making a context."""

    def make_current(self) -> None:
        raise ZooError(
            "MuJoCo cannot draw here: there is no display, and neither EGL nor OSMesa works. "
            "Install one of them, on Debian or Ubuntu with `apt install libosmesa6`."
        )

    def free(self) -> None:
        """Do nothing, as this context holds no resources."""
