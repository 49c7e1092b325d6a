"""What a plugin's commands are built from, so that they behave as zoo's own do."""

from zoo.cli.options import reports, set_option
from zoo.cli.text import number, table
from zoo.errors import suggest
from zoo.settings.model import validate
from zoo.settings.parsing import several
from zoo.storage.figures import figure_path, save_figure
from zoo.storage.files import inside, read_toml, replacing, user_path
from zoo.terminal import counted, echo

__all__ = [
    "counted",
    "echo",
    "figure_path",
    "inside",
    "number",
    "read_toml",
    "replacing",
    "reports",
    "save_figure",
    "set_option",
    "several",
    "suggest",
    "table",
    "user_path",
    "validate",
]
