"""The interface of a backend, which does an agent's work faster than its torch definition."""

from abc import ABC, abstractmethod
from typing import ClassVar

from zoo.protocols.agent import Agent
from zoo.protocols.policy import Policy
from zoo.state import State


class Backend(ABC):
    """It must compute what the agent would, up to rounding, and keep the agent's state current."""

    plugin_kind: ClassVar[str] = "backend"

    @abstractmethod
    def objection(self, agent: Agent) -> str | None:
        """Return why it cannot stand in for this agent, such as "it is recurrent", or None."""

    @abstractmethod
    def attach(self, agent: Agent) -> None:
        """Replace methods of this new agent, whose state may be loaded afterwards."""

    def why_torch(self) -> str | None:
        """Return why it has left some of the agent's work to torch since, or None."""
        return None

    def state_dict(self) -> State:
        """Return what a resumed run needs, to compute just as the unbroken one would."""
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027
        pass

    def player(self, agent: Agent) -> Policy:
        """Return a policy that acts as the attached agent's does now, for one evaluation.

        The policy's networks are in eval mode for as long as it is used.
        """
        return agent.policy
