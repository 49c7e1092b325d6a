"""Derives all of a run's random streams from its seed."""

import numpy as np
import torch

from zoo.global_rng import global_states, seed_globals, set_global_states
from zoo.state import State


class Generators:
    """A run's random streams, and the global ones that a plugin or an env may draw from."""

    def __init__(self, seed: int, device: str) -> None:
        words = [int(word) for word in np.random.SeedSequence(seed).generate_state(4)]
        self.env_seed, self.evaluation_seed, global_seed = (word >> 1 for word in words[:3])
        self.agent, self.policy = np.random.default_rng(words[3]).spawn(2)
        self._cuda = device if device != "cpu" else None
        seed_globals(global_seed)
        if self._cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(global_seed)

    def state_dict(self) -> State:
        return {
            "agent": self.agent.bit_generator.state,
            "policy": self.policy.bit_generator.state,
            **global_states(),
            "cuda": torch.cuda.get_rng_state(self._cuda) if self._cuda else None,
        }

    def load_state_dict(self, state: State) -> None:
        self.agent.bit_generator.state = state["agent"]
        self.policy.bit_generator.state = state["policy"]
        set_global_states(state)
        if self._cuda and state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"], self._cuda)
