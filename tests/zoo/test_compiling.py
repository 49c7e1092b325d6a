import subprocess
import sys
from pathlib import Path

import zoo_snake


def test_snake_plays_where_no_cache_can_be_written(monkeypatch):
    """A file in a folder's place refuses even root, whom no permission stops."""
    Path("zoo_snake").mkdir()
    for source in Path(zoo_snake.__file__).parent.glob("*.py"):
        Path("zoo_snake", source.name).write_bytes(source.read_bytes())
    for name in ("zoo_snake/__pycache__", "home"):
        Path(name).touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    code = "import zoo, zoo_snake; print(zoo_snake.__file__, zoo.make('snake').reset()[1])"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert said.stdout == f"{Path('zoo_snake/__init__.py').absolute()} {{'length': 3}}\n"
