"""The policies of a game's roles, which one run trains and one weights file holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces
from numpy.typing import NDArray

from zoo.errors import ZooError, suggest
from zoo.protocols.policy import Policy
from zoo.state import State

ROLE_RETURN = "return/{}"  # names the metric with a role's return


class Roles(Policy):
    """A policy for each role. Its spaces are Dicts of theirs, and `predict` takes the role."""

    def __init__(self, policies: Mapping[str, Policy], players: Mapping[str, Sequence[str]]):
        """`players` has the names of each role's players."""
        first = next(iter(policies.values()))
        observations = spaces.Dict([(k, each.observation_space) for k, each in policies.items()])
        actions = spaces.Dict([(k, each.action_space) for k, each in policies.items()])
        super().__init__(observations, actions, **first.config)
        self.roles, self.players = dict(policies), players
        vars(self)["kind"], self.deterministic = first.kind, first.deterministic
        self.takes_masks, self._origin = first.takes_masks, first._origin
        self._episode_limit, self._max_copies = first._episode_limit, first._max_copies

    def role(self, name: object) -> Policy:
        """Return the policy of a role, which is named by itself or by one of its players."""
        for role, policy in self.roles.items():
            if str(name) in (role, *self.players[role]):
                return policy
        known = f"They have {', '.join(self.roles)}."
        raise ZooError(
            f"These weights have no role '{name}'. {suggest(str(name), self.roles, known)}"
        )

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        raise self.needs_a_role("Take one's policy with `role(name)`.")

    def predict(self, *arguments: Any, role: object = None, **named: Any) -> tuple[Any, Any]:
        """Do what the policy of this role does. `role` may be a player's name."""
        if role is None:
            raise self.needs_a_role("Pass one to `predict` as `role`.")
        policy = self.role(role)
        policy.rng = self.rng
        return policy.predict(*arguments, **named)

    def needs_a_role(self, fix: str) -> ZooError:
        return ZooError(f"These weights have the roles {', '.join(self.roles)}. {fix}")

    def state_dict(self) -> State:
        return {name: policy.state_dict() for name, policy in self.roles.items()}

    def load_state_dict(self, state: State) -> None:
        for name, policy in self.roles.items():
            policy.load_state_dict(state[name])
