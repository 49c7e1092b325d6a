"""Every hook that a plugin may implement, marked with `@zoo.hookimpl`.

The `zoo_register_*` hooks call `register(name, target, summary="")`. Give the target as an import
string, "package.module:Name", so that listing imports nothing heavy.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("zoo")
hookimpl = pluggy.HookimplMarker("zoo")

Register = Callable[..., None]


@hookspec
def zoo_register_envs(register: Register) -> None:
    """Add Gymnasium envs and PettingZoo games. `register` also takes:

    vector: a natively batched `VectorEnv`, built as `vector(num_envs, **settings)`.
    scripted: a mapping from names to `zoo.Policy` classes, built from the env's two spaces.
        In a two-player game the last one that is not held out is the default opponent.
    held_out: the names among those that no default pool, opponent or evaluation may use.
    alias: settings. The name then stands for the env that the target names, with these settings.
    listed_only: True if the name is only for `zoo list`, and `zoo_find_env` gives the env.
    """


@hookspec
def zoo_register_wrappers(register: Register) -> None:
    """Add wrappers for env.wrappers, built as `wrapper(env, **arguments)`.

    Anyone's weights may name them, with any arguments, so they must not write files or run code.
    """


@hookspec
def zoo_register_agents(register: Register) -> None:
    """Add subclasses of `zoo.Agent`."""


@hookspec
def zoo_register_policies(register: Register) -> None:
    """Add subclasses of `zoo.Policy` that weights files may name."""


@hookspec
def zoo_register_networks(register: Register) -> None:
    """Add torch modules, built as `network(shape, hidden, activation)`, that give flat features."""


@hookspec
def zoo_register_backends(register: Register) -> None:
    """Add subclasses of `zoo.Backend`, for run.backend."""


@hookspec
def zoo_register_buffers(register: Register) -> None:
    """Add subclasses of `zoo.Buffer`."""


@hookspec
def zoo_register_pools(register: Register) -> None:
    """Add subclasses of `zoo.Pool`, which choose opponents in self-play."""


@hookspec
def zoo_register_heads(register: Register) -> None:
    """Add subclasses of `zoo.Head`."""


@hookspec
def zoo_register_readers(register: Register) -> None:
    """Add dataset readers. `target(path)` returns the `zoo.Dataset`s there, in a list."""


@hookspec
def zoo_register_importers(register: Register) -> None:
    """Add importers of other libraries' weights. The name is a file suffix.

    `target(path, env, trust_pickle, statistics)` returns a `Policy`. Its other arguments are the
    env to be played or None, whether the user gave --trust-pickle, and the path of a file that goes
    with the weights or None. With `option=(name, help)`, `register` adds the flag and the keyword
    argument for that file.
    """


@hookspec
def zoo_register_analyses(register: Register) -> None:
    """Add instances of `zoo.Analysis`, which `zoo analyze` plots."""


@hookspec
def zoo_register_trackers(register: Register) -> None:
    """Add subclasses of `zoo.Tracker`, for run.trackers."""


@hookspec
def zoo_register_commands(register: Register) -> None:
    """Add click commands to `zoo`."""


@hookspec
def zoo_register_catalogs(register: Register) -> None:
    """Add presets and weights. The target is the `Path` of a file laid out like registry.toml."""


@hookspec
def zoo_find_env(name: str, register: Register) -> None:
    """Register `name` now if it is one of your envs. This is called for unregistered names.

    It is called at each use of the name, as zoo does not keep the answer.

    `name` may come from an untrusted file, so never import it, unless it holds a colon: the core
    passes those on only when the user has named their package.
    """


@hookspec
def zoo_run_started(run: Path, config: Mapping[str, Any], steps: int) -> None:
    """Handle a run's start, or its resumption at `steps`. `config` holds its config.toml."""


@hookspec
def zoo_run_metrics(run: Path, row: Mapping[str, Any]) -> None:
    """Handle a row that was added to the run's metrics.jsonl."""


@hookspec
def zoo_run_checkpointed(run: Path, steps: int) -> None:
    """Handle a checkpoint, after it and the weights files are written."""


@hookspec
def zoo_run_ended(run: Path, status: str) -> None:
    """Handle a run's end: "finished", "out of time", "stopped", "interrupted" or "failed"."""
