"""The process-wide state that a run depends on: device, threads, generators and signals."""

import random
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from zoo.errors import ZooError
from zoo.state import State
from zoo.training.config import RunSettings

MT_WORDS = 624  # in the state of numpy's global generator


def settle_hardware(run: RunSettings) -> RunSettings:
    """Replace "auto" and 0 threads by what they mean here, as an exact resume needs the same."""
    device = run.device.lower()
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", device)
    if not match:
        raise ZooError(f"Unknown device '{run.device}'. Use auto, cpu, cuda or cuda:N.")
    if device != "cpu" and int(match[1] or 0) >= torch.cuda.device_count():
        raise ZooError(f"torch finds no device '{device}' here. Use --device cpu.")
    threads = run.threads or torch.get_num_threads()
    return run.model_copy(update={"device": device, "threads": threads})


@contextmanager
def torch_tuned(threads: int) -> Iterator[None]:
    before = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.set_num_threads(threads)
    torch.backends.cudnn.deterministic = True
    # Adam's averages for dead units decay into denormal floats, which slow a CPU many times over.
    torch.set_flush_denormal(True)
    # glibc keeps as much freed memory as twice the largest block freed so far, up to 64 MB. With
    # less, each update hands its tensors back to the system and faults them in again.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before[0])
        torch.backends.cudnn.deterministic = before[1]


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
        if not 0 <= (position := state["numpy"][2]) <= MT_WORDS:  # numpy reads wherever it points
            raise ValueError(f"a generator is at word {position}")
        np.random.set_state(state["numpy"])  # noqa: NPY002
        torch.set_rng_state(state["torch"])
        if self._cuda and state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"], self._cuda)


class Stop:
    """While entered, Ctrl-C and SIGTERM only set `signal`. A second one interrupts at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "Stop":
        if threading.current_thread() is threading.main_thread():
            self._before = {
                s: signal.signal(s, self._note) for s in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def _note(self, number: int, frame: object) -> None:
        if self.signal is not None:
            raise KeyboardInterrupt
        self.signal = number

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
