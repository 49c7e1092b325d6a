"""Chooses the backend that run.backend asks for."""

from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.protocols.agent import Agent

AUTO, TORCH = "auto", "torch"


def attach_backend(agent: Agent, agent_name: str, wanted: str) -> tuple[str, str | None]:
    """Return the name of the backend in use, and if `auto` found none, the reason."""
    if wanted.casefold() == TORCH:
        return TORCH, None
    is_auto, reason = wanted.casefold() == AUTO, None
    known = registry()
    for entry in (
        known.entries("backend") if is_auto else [known.get("backend", wanted, [AUTO, TORCH])]
    ):
        backend = entry.load()()
        if not (reason := backend.objection(agent)):
            backend.attach(agent)
            return entry.name, None
        if not is_auto:
            raise ZooError(
                f"The backend '{entry.name}' cannot train {agent_name}, as {reason}. Use "
                "--set run.backend=torch."
            )
    return TORCH, reason
