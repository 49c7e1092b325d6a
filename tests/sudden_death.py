"""Trains until it sends itself SIGKILL mid-operation. Importing it warms up a fork server."""

import os
import signal
from itertools import count
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch._dynamo  # torch's optimisers import it

import zoo
from zoo import runs  # noqa: F401
from zoo.plugins.registry import registry
from zoo.storage.metrics_log import MetricsLog
from zoo.storage.run_folder import is_run
from zoo.training.run import Run

for entry in registry().entries("agent"):
    entry.load()
_buffer = zoo.lookup("buffer", "prioritized")(2, np.random.default_rng())  # loads its kernels
_buffer.add({"row": torch.zeros(1)})
_buffer.sample(1)


def _half_a_file(arrays, path, metadata):
    whole = safetensors.numpy.save(arrays, metadata)
    for name in (path.name, ".tmpAb12Cd"):  # the second is how safetensors names its own
        path.with_name(name).write_bytes(whole[: len(whole) // 2])


def _half_a_row(log, row):
    with Path("broken", "metrics.jsonl").open("ab") as file:
        file.write(b'{"kind": "upd')


EVENTS = {
    "step": (Run, "iterate", Run.iterate),
    "write": (safetensors.numpy, "save_file", _half_a_file),
    "rename": (Path, "replace", Path.replace),
    "row": (MetricsLog, "append", _half_a_row),
}


def train(event, fatal_call, agent, env, options):
    """Start or resume the run "broken", and die at the `fatal_call`th `event`."""
    owner, name, before_kill = EVENTS[event]
    original, calls = getattr(owner, name), count(1)

    def call(*arguments):
        if next(calls) < fatal_call:
            return original(*arguments)
        before_kill(*arguments)
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, call)
    if is_run(Path("broken")):
        zoo.resume("broken", env=env, data=options["data"], progress=False)
    else:
        zoo.train(agent, env, out="broken", checkpoint_every=0, **options)
