"""Forward passes for choosing actions, on any number of rows."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Protocol

from torch import Tensor

from zoo.nn import Inputs
from zoo_compiled.kernels import Call, Floats, zeros
from zoo_compiled.networks import Dense, Preparer
from zoo_compiled.programs import Helpers, Program, shards


class Forward(Protocol):
    outputs: Floats

    def forward(self, rows: slice) -> Iterator[Call]: ...


class Actor:
    def __init__(
        self,
        network: Dense,
        new_pass: Callable[[Floats], Forward],
        inputs: Inputs,
        helpers: Helpers,
    ) -> None:
        """`new_pass` lays out a pass on an array of inputs. `network` is the way from those on."""
        self._network, self._new_pass = network, new_pass
        self._inputs, self._helpers = inputs, helpers
        self._prepare = Preparer(inputs, network.transform)
        self._transform = Preparer(None, network.transform)
        self.has_transform = network.transform is not None
        self._program = lru_cache(4)(self._new_program)

    def on_observations(self, observations: Any) -> Floats:
        """Return the outputs for a batch of the env's observations."""
        return self._run(self._prepare, self._inputs.arrays(observations)["vector"])

    def on_inputs(self, observations: Mapping[str, Tensor]) -> Floats:
        """Return the outputs for what `Inputs` made of a batch."""
        return self._run(self._transform, observations["vector"].numpy())

    def _run(self, prepare: Preparer, rows: Floats) -> Floats:
        inputs, program, outputs = self._program(len(rows))
        prepare(rows, inputs)
        program.run()
        return outputs.copy()

    def _new_program(self, count: int) -> tuple[Floats, Program, Floats]:
        inputs, work = zeros(count, self._network.layers[0].inputs), self._network.work
        passed = self._new_pass(inputs)
        tasks = [passed.forward(part) for part in shards(count, work)]
        return inputs, Program([tasks], self._helpers, count * work), passed.outputs
