"""Lets MuJoCo draw on a Linux machine that has no display.

Unless MUJOCO_GL is set, MuJoCo, Gymnasium and dm_control draw through GLFW, which needs a display.
Setting that variable would be too late for a program that has imported them, and would load OpenGL
into every process that only trains. So the backend is chosen when an env asks GLFW for a context.
"""

import os
import subprocess
import sys
import warnings
from functools import cache, partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, NoReturn

from zoo.errors import ZooError

BACKENDS = "egl", "osmesa"  # EGL comes first, as it can use a GPU
# For each library: its class for a GLFW context, and those that can stand in for it.
CONTEXTS = {
    "mujoco.glfw:GLContext": {"egl": "mujoco.egl:GLContext", "osmesa": "mujoco.osmesa:GLContext"},
    "dm_control._render.glfw_renderer:GLFWContext": {
        "egl": "dm_control._render.pyopengl.egl_renderer:EGLContext",
        "osmesa": "dm_control._render.pyopengl.osmesa_renderer:OSMesaContext",
    },
}
PLATFORM = "PYOPENGL_PLATFORM"
PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
"""
PROBE_TIMEOUT = 60  # seconds


def allow_headless_mujoco() -> None:
    """If MuJoCo is imported, have it fall back from GLFW to EGL or OSMesa. This loads neither."""
    if not sys.platform.startswith("linux") or os.environ.get("MUJOCO_GL"):
        return
    for name, others in CONTEXTS.items():
        module, _, context = name.partition(":")
        if glfw_context := getattr(sys.modules.get(module), context, None):
            glfw_context.__new__ = staticmethod(partial(_new_context, others))


def _new_context(
    others: dict[str, str], glfw_context: type, *arguments: int, **keywords: int
) -> object:
    if _has_display():
        return object.__new__(glfw_context)
    try:
        backend = _working_backend()
    except LookupError:
        return MissingContext()
    return _load(others[backend])(*arguments, **keywords)


def _load(context: str) -> Any:
    """Import a backend's class. That sets a variable, which PyOpenGL reads only while it loads."""
    was_set = PLATFORM in os.environ
    try:
        return resolve_name(context)
    finally:
        if not was_set:
            os.environ.pop(PLATFORM, None)


def _has_display() -> bool:
    """Return True if GLFW finds a display. DISPLAY can name a server that is gone."""
    with warnings.catch_warnings(action="ignore"):
        return bool(import_module("glfw").init())


@cache
def _working_backend() -> str:
    """Try each backend in a new process, as a driver can crash and PyOpenGL binds only once.

    A failure is raised and so not cached, as the user may install a backend and try again.
    """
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
    raise LookupError("no backend works")


class MissingContext:
    """Raises on first use, because Gymnasium hides an error in making a context."""

    def make_current(self) -> NoReturn:
        raise ZooError(
            "MuJoCo cannot draw here: there is no display, and neither EGL nor OSMesa works. "
            "Install one of them, on Debian or Ubuntu with `apt install libosmesa6`."
        )

    def free(self) -> None:
        """Do nothing, as this context holds no resources."""
