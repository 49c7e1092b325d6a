"""Lists what is installed, as plain rows, without importing what the rows name."""

from typing import Any

from zoo.errors import ZooError, suggest
from zoo.plugins.catalog import catalog
from zoo.plugins.registry import PLURALS, registry

REGISTERED = {plural: kind for kind, plural in PLURALS.items() if kind != "catalog"}
KINDS = (*REGISTERED, "presets", "weights", "plugins")


def listing(kind: str) -> list[dict[str, Any]]:
    """Return the rows for `kind`. Each has at least a kind, a name, a plugin and a summary."""
    kind = kind.casefold()
    kind = PLURALS.get(kind) or (f"{kind}s" if f"{kind}s" in KINDS else kind)
    if kind not in KINDS:
        raise ZooError(f"There is no list of '{kind}'. {suggest(kind, KINDS)}")
    registry().discover()
    if kind in REGISTERED:
        rows = [
            {"name": entry.name, "plugin": entry.plugin.name, "summary": entry.summary}
            for entry in registry().entries(REGISTERED[kind])
        ]
    elif kind == "presets":
        rows = [preset.model_dump(mode="json") for preset in catalog().presets]
    elif kind == "weights":
        rows = _weights()
    else:
        rows = _plugins()
    return [{"kind": kind, **row} for row in rows]


def _weights() -> list[dict[str, Any]]:
    shipped = [
        each.model_dump(mode="json") | each.total_steps() for each in catalog().shipped(None)
    ]
    scripted = [
        {"name": name, "plugin": entry.plugin.name, "env": entry.name, "summary": "Scripted"}
        for entry in registry().entries("env")
        for name in entry.scripted
    ]
    random = {"name": "random", "plugin": "zoo", "env": None, "summary": "Uniformly random actions"}
    return [*shipped, *scripted, random]


def _plugins() -> list[dict[str, Any]]:
    registry().load_all()
    catalog()  # reading the catalogs reports their faults
    return [
        {
            "name": plugin.name,
            "plugin": plugin.name,
            "package": plugin.package,
            "version": plugin.version,
            "status": "off" if plugin.disabled else "faulty" if plugin.problems else "ok",
            "summary": plugin.summary,
            "problems": plugin.problems,
        }
        for plugin in registry().plugins
    ]
