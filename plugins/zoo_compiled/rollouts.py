"""Plays a whole rollout in one program, on an env that has a compiled step.

Each task takes a share of the envs through all of their steps, so the threads never wait for each
other or for Python.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import typeof
from numpy.typing import NDArray
from torch import Tensor

from zoo.recording import EnvStep
from zoo_compiled.graph.nodes import ByRows, Node
from zoo_compiled.graph.passes import stages_of
from zoo_compiled.graph.placing import Executable, keep
from zoo_compiled.graph.views import View
from zoo_compiled.machine.kernels import Call, Kernel
from zoo_compiled.machine.programs import FIRST_FREE_SLOT, Helpers
from zoo_compiled.recordings import Recording

ENV_WORK = 3000  # an env's step takes about as long as this many multiplications
_kernel = cache(Kernel)


class Rollout:
    """The programs for a recorded step. `is_possible` is False if its envs depend on each other."""

    def __init__(
        self, step: Recording, env_step: EnvStep, results: Sequence[NDArray[Any]], helpers: Helpers
    ) -> None:
        steps = len(results[0])
        written = [View.new(each.shape[1:], str(each.dtype)) for each in results]
        slots = [*step.inputs, *step.outputs, *step.taped, *written]
        for index, view in enumerate(slots):
            view.memory.slot = FIRST_FREE_SLOT + index
        self._step, self._addresses = step, np.zeros(FIRST_FREE_SLOT + len(slots), np.int64)

        once, each_step = _by_frequency(step.nodes)
        each_step.append(_env_node(env_step, step.outputs[0], written))
        for view in (view for node in once for view in node.writes):
            keep(view.memory)
        stages = stages_of(each_step, step.inputs, repeats=steps)
        is_one_stage = len(stages) == 1 and not stages[0].torch_calls
        self.is_possible = is_one_stage and not step.has_effects and len(step.inputs) == 2
        if self.is_possible:
            self._once = Executable(stages_of(once, ()), helpers, self._addresses)
            self._each_step = Executable(stages, helpers, self._addresses)
            self._each_step.programs[0].repeat(steps, [view.memory.size for view in slots])

    def play(self, tensors: Sequence[Tensor], results: Sequence[NDArray[Any]]) -> list[Tensor]:
        steps = len(results[0])
        outputs = [
            torch.empty(steps, *view.shape, dtype=getattr(torch, view.dtype))
            for view in self._step.outputs
        ]
        addresses = [each.data_ptr() for each in (*tensors, *outputs)]
        addresses += self._step.tape.addresses[0] if self._step.tape else ()
        self._addresses[FIRST_FREE_SLOT:] = addresses + [each.ctypes.data for each in results]
        for run in *self._once.steps, *self._each_step.steps:
            run()
        self._step.check_indices()
        return outputs


def _by_frequency(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Return the nodes whose results are the same in each step, and the others."""
    changing = {
        view.memory for node in nodes for view in (*node.reads, *node.writes) if view.memory.slot
    }
    count = -1
    while count != (count := len(changing)):
        for node in nodes:
            if any(view.memory in changing for view in (*node.reads, *node.writes)):
                changing.update(view.memory for view in node.writes)
    once = [node for node in nodes if node.writes[0].memory not in changing]
    return once, [node for node in nodes if node.writes[0].memory in changing]


def _env_node(env_step: EnvStep, actions: View, written: Sequence[View]) -> Node:
    views, envs = [actions, *written], actions.shape[0]

    def calls(*parts: View) -> list[Call]:
        first, count = parts[0].offset // actions.strides[0], parts[0].shape[0]
        step = env_step(slice(first, first + count))
        arrays = [view.narrow(0, first, first + count) for view in views]
        blanks = [np.empty(view.shape, view.dtype) for view in views]
        return [_kernel(step.func, tuple(map(typeof, (*step.args, *blanks))))(*step.args, *arrays)]

    read, *writes = (view.by_rows((envs,)) for view in views)
    return ByRows([read], writes, envs * ENV_WORK, calls)
