"""MuJoCo with no display. A stand-in for it has the backends that each test says are working."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others always have a display")

MUJOCO = """
import importlib, os, types
GLContext = importlib.import_module("mujoco." + os.environ.get("MUJOCO_GL", "glfw")).GLContext
MjModel = types.SimpleNamespace(from_xml_string=str)
MjrContext = lambda model, font: None
get_mju_user_warning = lambda: print
"""
BACKEND = """
import os
class GLContext:
    def __init__(self, width, height):
        pass
    def make_current(self):
        with open("tried", "a") as file:
            file.write("BACKEND ")
        if "BACKEND" not in os.environ["WORKING"]:
            os._exit(1)  # as a broken driver does
"""
ROBOT = """
import mujoco
import numpy as np
from toys import Clock

class Robot(Clock):
    metadata = {"render_modes": ["rgb_array"]}
    def __init__(self):
        super().__init__(length=3)
    def render(self):
        mujoco.GLContext(8, 8).make_current()
        return np.zeros((8, 8, 3), np.uint8)
"""
PLAY = "play", "robot:Robot", "--weights=random", "--record=a.gif"


@pytest.fixture
def fake_opengl(monkeypatch):
    Path("mujoco").mkdir()
    Path("mujoco/__init__.py").write_text(MUJOCO)
    for backend in ("glfw", "egl", "osmesa"):
        Path(f"mujoco/{backend}.py").write_text(BACKEND.replace("BACKEND", backend))
    Path("glfw.py").write_text("import os\ninit = lambda: 'glfw' in os.environ['WORKING']")
    Path("robot.py").write_text(ROBOT)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=":")
    monkeypatch.delenv("MUJOCO_GL", raising=False)


def finish(child):
    stderr = child.communicate()[1]
    return child.returncode, stderr


@pytest.mark.slow
@pytest.mark.usefixtures("fake_opengl")
@pytest.mark.parametrize(
    ("variables", "used"),
    [
        ({"WORKING": "glfw egl osmesa"}, "glfw"),
        ({"WORKING": "egl osmesa"}, "egl"),
        ({"WORKING": "osmesa"}, "osmesa"),
        ({"WORKING": "egl osmesa", "MUJOCO_GL": "osmesa"}, "osmesa"),
    ],
)
def test_it_records_through_the_users_backend_or_the_first_that_works(
    process, monkeypatch, variables, used
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    code, stderr = finish(process(*PLAY))
    assert code == 0, stderr
    assert Path("tried").read_text().split()[-1] == used


@pytest.mark.slow
@pytest.mark.usefixtures("fake_opengl")
def test_with_no_opengl_it_evaluates_and_drawing_names_the_remedy(process, monkeypatch):
    monkeypatch.setenv("WORKING", "")
    assert finish(process("eval", "robot:Robot", "--weights=random", "--episodes=1"))[0] == 0
    assert not Path("tried").exists()
    code, stderr = finish(process(*PLAY))
    assert code == 2
    assert "apt install libosmesa6" in stderr


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("mujoco"), reason="needs MuJoCo")
def test_hopper_is_recorded_with_no_display(process, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    code, stderr = finish(process("play", "Hopper-v5", "--weights=random", "--record=a.gif"))
    if "neither EGL nor OSMesa works" in stderr:
        pytest.skip("needs EGL or OSMesa")
    assert code == 0, stderr
    assert len(Image.open("a.gif").crop((0, 0, 300, 300)).getcolors()) > 20


DM_CONTROL = {
    "glfw_renderer": "GLFWContext",
    "pyopengl/egl_renderer": "EGLContext",
    "pyopengl/osmesa_renderer": "OSMesaContext",
}
DRAW = """
import os, toys, zoo
from dm_control._render.glfw_renderer import GLFWContext as Renderer  # chosen on import

zoo.make(toys.Clock)
variables = dict(os.environ)
print(type(Renderer(max_width=8, max_height=8)).__name__, os.environ == variables)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("fake_opengl")
@pytest.mark.parametrize(
    ("working", "used"),
    [("glfw egl", "GLFWContext"), ("egl", "EGLContext"), ("osmesa", "OSMesaContext")],
)
def test_dm_control_falls_back_too_and_no_variable_stays_set(monkeypatch, working, used):
    Path("dm_control/_render/pyopengl").mkdir(parents=True)
    Path("dm_control/__init__.py").touch()
    for module, context in DM_CONTROL.items():
        sets = "import os; os.environ['PYOPENGL_PLATFORM'] = 'x'\n" if "/" in module else ""
        code = f"{sets}class {context}:\n    def __init__(self, max_width, max_height): pass"
        Path(f"dm_control/_render/{module}.py").write_text(code)
    monkeypatch.setenv("WORKING", working)
    monkeypatch.delenv("PYOPENGL_PLATFORM", raising=False)
    result = subprocess.run([sys.executable, "-c", DRAW], capture_output=True, text=True)
    assert result.stdout == f"{used} True\n", result.stderr
