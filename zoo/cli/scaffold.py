"""Writes the package for `zoo new`, from the files in templates/."""

import re
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from zoo.errors import ZooError
from zoo.plugins.registry import DISTRIBUTION, registry
from zoo.storage.files import replacing, user_path

TEMPLATES = Path(__file__).with_name("templates")
TRAIN_COMMANDS = {
    "env": "zoo train ppo {} --steps 20k",
    "agent": "zoo train {} CartPole-v1",
    "buffer": "zoo train ppo CartPole-v1 --set agent.buffer={}",
}


def write(name: str, kind: str, out: str | None) -> dict[str, Any]:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise ZooError(
            f"'{name}' cannot name a package. Use letters, digits and hyphens, starting with a "
            "letter, such as my-maze. --out chooses the folder."
        )
    words = [word for word in re.split("[-_]", name.lower().removeprefix("zoo-")) if word]
    package, module = "-".join(["zoo", *words]), "_".join(["zoo", *words])
    if registry().find(kind, name) or find_spec(module) or package == DISTRIBUTION:
        raise ZooError(f"An installed package already uses the name '{name}'. Choose another.")
    folder = user_path(out or name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ZooError(f"{folder} exists and is not an empty folder. Choose another --out.")

    values = {"name": name, "kind": kind, "package": package, "module": module}
    values |= {"Name": "".join(map(str.title, words)), "train": TRAIN_COMMANDS[kind].format(name)}
    files = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"{module}/__init__.py": f"{kind}_hooks",
        f"{module}/{kind}.py": kind,
        f"tests/test_{module}.py": "test",
    }
    for path, template in files.items():
        text = Template((TEMPLATES / f"{template}.txt").read_text(encoding="utf-8"))
        with replacing(folder / path) as partial:
            partial.write_text(text.substitute(values), encoding="utf-8")
    # Without "./", pip would try to download a package of that name.
    shown = str(folder) if folder.is_absolute() else f"./{folder}"
    summary = {key: values[key] for key in ("name", "kind", "package", "train")}
    return {**summary, "folder": shown, "files": list(files)}
