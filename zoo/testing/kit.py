"""Looks up an env, agent or buffer by name, and runs the checks for its kind."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium

from zoo.envs.config import EnvConfig, EnvLike
from zoo.errors import ZooError, suggest
from zoo.global_rng import seeded_globals
from zoo.plugins.catalog import catalog
from zoo.plugins.imports import Imports, attribute, note, takes_imports
from zoo.plugins.registry import Entry, registry
from zoo.policies.opponents import with_opponent
from zoo.protocols.agent import Buffer
from zoo.settings.sections import env_section, sections
from zoo.testing.findings import Finding, attempt

KINDS = ("agent", "buffer", "env")
TORCH_MODULE = "torch.nn.modules.module"


def check(
    name: str,
    *,
    kind: str | None = None,
    env: EnvLike | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
) -> None:
    """Raise an `AssertionError` that says what is wrong with a registered env, agent or buffer.

    `kind` picks one where several share the name. An agent is tried on `env`, or else on small
    built-in ones. `settings` is like `{"env.size": 6}`.
    """
    __tracebackhide__ = True
    report = examine(name, kind, env, settings, imports=imports)
    if faults := [f for f in report["findings"] if f["status"] == "failed"]:
        lines = (f"- {fault['check']}: {fault['message']}" for fault in faults)
        raise AssertionError("\n".join([f"'{name}' fails these checks:", *lines]))


@takes_imports
def examine(
    name: str,
    kind: str | None,
    env: EnvLike | None,
    settings: Mapping[str, Any] | None,
    *,
    imports: Imports = (),
) -> dict[str, Any]:
    """Run the checks, and return what `zoo check --json` prints."""
    entry = _entry(name, kind)
    if env is not None and entry.kind != "agent":
        raise ZooError(f"--env names the env to try an agent on, and '{name}' is not an agent.")
    if settings and entry.kind == "buffer":
        raise ZooError("A buffer has no settings. Drop --set.")
    findings = [attempt("import", entry.load if entry.alias is None else lambda: None)]
    if findings[0]["status"] == "passed":
        with seeded_globals():
            findings += _findings(entry, env, settings)
    findings.insert(0, _plugin(entry))
    passed = all(finding["status"] != "failed" for finding in findings)
    return {"kind": entry.kind, "name": entry.name, "passed": passed, "findings": findings}


def _findings(
    entry: Entry, env: EnvLike | None, settings: Mapping[str, Any] | None
) -> Iterator[Finding]:
    if entry.kind == "env":
        from zoo.testing.envs import env_findings

        config = EnvConfig.of(entry.name, env_section(settings))
        return env_findings(with_opponent(config.resolve()))
    if entry.kind == "agent":
        from zoo.testing.agents import agent_findings  # these two import torch

        return agent_findings(entry, env, sections(settings))
    from zoo.testing.buffers import buffer_findings

    return buffer_findings(entry.load())


def _plugin(entry: Entry) -> Finding:
    registry().load_all()
    catalog()  # reports faulty catalogs
    problems = " ".join(f"It {problem}" for problem in entry.plugin.problems)
    return {"check": "plugin", "status": "failed" if problems else "passed", "message": problems}


def _entry(name: str, kind: str | None) -> Entry:
    if ":" in name:
        note(name)
        found = attribute(name)
        if kind is None and isinstance(found, type) and issubclass(found, Buffer):
            kind = "buffer"
        elif kind is None and any(
            c.__module__ == TORCH_MODULE for c in getattr(found, "__mro__", ())
        ):
            raise ZooError(
                f"'{name}' is a network. Check an agent with --set agent.network={name}."
            )
        kind = kind or ("agent" if registry().find("agent", name) else "env")
    if kind is not None:
        if kind not in KINDS:
            raise ZooError(f"There are no checks for a '{kind}'. {suggest(kind, KINDS)}")
        return registry().get(kind, name)
    found = [entry for each in KINDS if (entry := registry().find(each, name))]
    if len(found) > 1:
        kinds = " or ".join(entry.kind for entry in found)
        raise ZooError(f"Several things are called '{name}'. Add --kind {kinds}.")
    if not found:
        known = [*gymnasium.registry, *(e.name for each in KINDS for e in registry().entries(each))]
        advice = suggest(name, known, "Install its package, and see `zoo list plugins`.")
        raise ZooError(f"'{name}' is not a registered env, agent or buffer. {advice}")
    return found[0]
