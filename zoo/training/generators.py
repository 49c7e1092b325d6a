"""All of a run's randomness, from its one seed."""

import random

import numpy as np
import torch

from zoo.state import State

MT_WORDS = 624  # in the state of numpy's global generator


class Generators:
    """A run's random streams, and the global ones that a plugin or an env may draw from."""

    def __init__(self, seed: int, device: str) -> None:
        words = [int(word) for word in np.random.SeedSequence(seed).generate_state(4)]
        self.env_seed, self.evaluation_seed, global_seed = (word >> 1 for word in words[:3])
        self.agent, self.policy = np.random.default_rng(words[3]).spawn(2)
        self._cuda = device if device != "cpu" else None
        self._seed_globals(global_seed)

    @staticmethod
    def _seed_globals(seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)

    def state_dict(self) -> State:
        version, words, gauss = random.getstate()
        return {
            "agent": self.agent.bit_generator.state,
            "policy": self.policy.bit_generator.state,
            "python": (version, np.array(words), gauss),
            "numpy": np.random.get_state(),  # noqa: NPY002
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(self._cuda) if self._cuda else None,
        }

    def load_state_dict(self, state: State) -> None:
        self.agent.bit_generator.state = state["agent"]
        self.policy.bit_generator.state = state["policy"]
        version, words, gauss = state["python"]
        random.setstate((version, tuple(words.tolist()), gauss))
        name, key, position, *spare = state["numpy"]
        if not 0 <= position <= MT_WORDS:  # numpy reads wherever it points
            raise ValueError(f"a generator is at word {position}")
        np.random.set_state((name, key, position, *spare))  # noqa: NPY002
        torch.set_rng_state(state["torch"])
        if self._cuda and state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"], self._cuda)
