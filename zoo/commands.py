"""Public building blocks that make a plugin's commands behave like the built-in ones."""

from pathlib import Path
from typing import Any

from zoo.cli.options import WithImporterOptions, import_flags, import_option, reports, set_option
from zoo.cli.text import table
from zoo.envs.config import EnvConfig
from zoo.errors import require_extra, suggest
from zoo.plugins.imports import (
    Imports,
    code_names,
    import_module,
    needed_imports,
    note,
    takes_imports,
)
from zoo.plugins.registry import lookup
from zoo.settings.model import validate
from zoo.settings.parsing import several
from zoo.storage.figures import figure_path, save_figure
from zoo.storage.files import inside, read_toml, replacing, user_path
from zoo.terminal import counted, echo, number


def agent_class(name: str) -> Any:
    """Return the class for an agent's name that the user typed, which may be `module:Class`."""
    return lookup("agent", note(name) if ":" in name else name)


def stored_preset(run: Path) -> Any:
    """Return a run's preset as it was then, for the `preset` argument of `zoo.train`."""
    from zoo.training.config import read_config
    from zoo.training.stored_presets import preset_of_run

    return preset_of_run(*read_config(run / "config.toml"))


env_from_file = EnvConfig.from_file
"""Turn an env's name from a file into an `env` argument that imports only what the user named."""

__all__ = [
    "Imports",
    "WithImporterOptions",
    "agent_class",
    "code_names",
    "counted",
    "echo",
    "env_from_file",
    "figure_path",
    "import_flags",
    "import_module",
    "import_option",
    "inside",
    "needed_imports",
    "number",
    "read_toml",
    "replacing",
    "reports",
    "require_extra",
    "save_figure",
    "set_option",
    "several",
    "stored_preset",
    "suggest",
    "table",
    "takes_imports",
    "user_path",
    "validate",
]
