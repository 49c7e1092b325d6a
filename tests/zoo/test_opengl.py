"""MuJoCo with no display. A stand-in for it has the backends that each test says are working."""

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
def stand_in(monkeypatch):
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
@pytest.mark.usefixtures("stand_in")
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
@pytest.mark.usefixtures("stand_in")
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
