"""State: nested dicts and lists of arrays, tensors and JSON values."""

from collections.abc import Mapping
from typing import Any

State = dict[str, Any]


class Stateful:
    """Saves and loads each attribute that has a `state_dict` method.

    That covers networks, optimisers, buffers and policies. Extend both methods to add more.
    """

    def state_dict(self) -> State:
        return {name: part.state_dict() for name, part in self._stateful_parts().items()}

    def load_state_dict(self, state: State) -> None:
        for name, part in self._stateful_parts().items():
            part.load_state_dict(state[name])

    def _stateful_parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if hasattr(part, "state_dict")}


def renamed(state: State, names: Mapping[str, str]) -> State:
    """Return `state` with these keys renamed, at any depth."""

    def rename(value: Any) -> Any:
        if isinstance(value, list):
            return [rename(item) for item in value]
        return renamed(value, names) if isinstance(value, dict) else value

    return {names.get(key, key): rename(value) for key, value in state.items()}
