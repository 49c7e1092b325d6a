"""The interface of a backend, which does an agent's work faster than its torch definition."""

from abc import ABC, abstractmethod
from typing import ClassVar

from zoo.protocols.agent import Agent
from zoo.protocols.policy import Policy


class Backend(ABC):
    """It must compute what the agent would, up to rounding, and keep the agent's state current."""

    plugin_kind: ClassVar[str] = "backend"

    @abstractmethod
    def objection(self, agent: Agent) -> str | None:
        """Return why it cannot stand in for this agent, such as "it is recurrent", or None."""

    @abstractmethod
    def attach(self, agent: Agent) -> None:
        """Replace methods of this new agent, whose state may be loaded afterwards."""

    def is_attached(self, agent: Agent) -> bool:
        """Return False once it has given the agent its own methods back.

        It is called between iterations, always after a callback, so it may look for changes.
        """
        return True

    def detach(self, agent: Agent) -> None:  # noqa: B027
        """Give the methods back, as it had done in the run that now resumes."""

    def player(self, agent: Agent) -> Policy:
        """Return a policy that acts as the attached agent's does now, for one evaluation."""
        return agent.policy
