"""A batch of copies of a single env or of a game."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import iterate

from zoo.envs import infos
from zoo.envs.changes import Change, use_method
from zoo.envs.checks.contract import NotRepeated
from zoo.envs.sources.batched import BatchedEnv
from zoo.errors import ZooError
from zoo.protocols.capabilities import REPLAYS
from zoo.spaces import layout, stack
from zoo.state import State

PATIENCE = 120  # seconds for which a resuming run replays episodes

log = logging.getLogger("zoo")


class Form(NamedTuple):
    """What one copy shows of itself."""

    observations: Space[Any]
    actions: Space[Any]
    metadata: Mapping[str, Any]
    render_mode: str | None
    has_snapshots: bool
    is_game: bool


def too_many_copies(error: ZooError) -> ZooError:
    return ZooError(
        f"One copy of the env opens, and a further one does not. {error} If only N can be open at "
        "once, train with --set run.envs=N, and evaluate with --envs N."
    )


class Copies(BatchedEnv):
    """Subclasses write `step` and `each`. Copies of a game are played through `each` alone."""

    def __init__(self, n: int, forms: Sequence[Form], replays: bool) -> None:
        """With `replays`, copies that have no snapshots are saved as the way to their states."""
        self.form = form = forms[0]
        for other in forms[1:]:
            fits = layout(other.observations) == layout(form.observations)
            if not fits or other.actions != form.actions:
                raise ZooError(
                    f"One copy of the env has the spaces {form.observations} and {form.actions}, "
                    f"and another has {other.observations} and {other.actions}. Give all copies "
                    "the same."
                )
        self.replays = replays and not form.has_snapshots
        metadata = {**form.metadata, REPLAYS: True} if self.replays else form.metadata
        super().__init__(n, form[:2], metadata, form.render_mode)
        self._latest: Any = None  # the observations
        if form.has_snapshots or self.replays:
            self.snapshot, self.restore = self._snapshot, self._restore

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call a method of `InProcess` for each of these copies, with its index and `arguments`."""
        raise NotImplementedError

    def apply(self, function: Callable[[Any], Any], copies: Any = None) -> tuple[Any, ...]:
        """Return `function(copy)` for each of these copies or all, from where that lives."""
        chosen = range(self.num_envs) if copies is None else copies
        return tuple(self.each("apply_to", dict.fromkeys(chosen, (function,))).values())

    def use_method(self, name: str, use: Callable[[Any], Any]) -> Any:
        return self.apply(partial(use_method, name, use), [0])[0]

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        mask, seeds = self.to_reset(seed, options)
        own = {key: value for key, value in (options or {}).items() if key != "reset_mask"}
        given = {i: (seeds.get(i), own or None) for i in np.flatnonzero(mask).tolist()}
        results, collected = self.each("reset_one", given), infos.Collected()
        for index, (_, info) in results.items():
            infos.collect(collected, info, index)
        observations = self._with({index: each for index, (each, _) in results.items()})
        return observations, infos.merge(collected, self.num_envs)

    def _with(self, new: Mapping[int, Any]) -> Any:
        """Return the latest observations, with those of some copies replaced."""
        if len(new) < self.num_envs:
            new = dict(enumerate(iterate(self.observation_space, self._latest))) | dict(new)
        self._latest = stack(self.single_observation_space, [new[i] for i in range(self.num_envs)])
        return self._latest

    def call(self, name: str, *arguments: Any, **named: Any) -> tuple[Any, ...]:
        return self.apply(partial(_call, name, arguments, named))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        setters = (methodcaller("set_wrapper_attr", name, value) for value in values)
        self.each("apply_to", {index: (each,) for index, each in enumerate(setters)})

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def change(self, change: Change) -> tuple[Any, ...]:
        """Make a change in each copy, which a replay will make at the same step."""
        given = {index: (change.for_copy(index),) for index in range(self.num_envs)}
        return tuple(self.each("change_one", given).values())

    def expect(self, changes: Sequence[Change]) -> None:
        """Give new copies the changes of a stored run, for their replays and for `catch_up`."""
        given = {i: ([each.for_copy(i) for each in changes],) for i in range(self.num_envs)}
        self.each("expect_one", given)

    def catch_up(self) -> None:
        self.each("catch_up_one", dict.fromkeys(range(self.num_envs), ()))

    def reseed(self, index: int, seed: int) -> None:
        self.apply(partial(_reseed, seed), [index])

    def global_states(self) -> list[State]:
        """Return the state of each worker's global generators."""
        return []

    def set_global_states(self, states: Sequence[State]) -> None:
        """Restore those. On another machine there may be more workers, or fewer."""

    def _snapshot(self) -> list[Any]:
        if not self.replays:
            return list(self.call("snapshot"))
        return list(self.each("save_replay", dict.fromkeys(range(self.num_envs), ())).values())

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        chosen = range(self.num_envs) if indices is None else indices
        return self._with(self.restore_each(dict(zip(chosen, snapshots, strict=True))))

    def restore_each(self, snapshots: Mapping[int, Any]) -> dict[int, Any]:
        """Restore these copies, and return their observations."""
        if not self.replays:
            calls = {index: (methodcaller("restore", each),) for index, each in snapshots.items()}
            return self.each("apply_to", calls)
        if any(each is None for each in snapshots.values()):
            raise NotRepeated("an episode is too long to replay")
        deadline = monotonic() + PATIENCE
        results = self.each("replay", {i: (each, deadline) for i, each in snapshots.items()})
        if doubt := next((doubt for _, doubt in results.values() if doubt), None):
            log.warning("The open episodes were replayed, but %s: this run may differ.", doubt)
        return {index: observation for index, (observation, _) in results.items()}


def _call(name: str, arguments: Any, named: Any, env: Any) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*arguments, **named) if callable(found) else found


def _reseed(seed: int, env: Any) -> None:
    """Seed `np_random`, and call `reseed(seed)` if the env or the game has that method."""
    env = env.unwrapped
    env.np_random = np.random.default_rng(seed)
    if method := getattr(getattr(env, "game", None), "reseed", getattr(env, "reseed", None)):
        method(seed)


class Borrowed(Copies):
    """Some or all of a run's copies, which stay open when this is closed."""

    def __init__(self, copies: Copies, indices: Sequence[int] | None = None) -> None:
        self._copies, self._indices = copies, indices or range(copies.num_envs)
        super().__init__(len(self._indices), [copies.form], copies.replays)
        self.global_states = copies.global_states  # type: ignore[method-assign]
        self.set_global_states = copies.set_global_states  # type: ignore[method-assign]

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        results = self._copies.each(method, {self._indices[i]: a for i, a in arguments.items()})
        return {index: results[self._indices[index]] for index in arguments}

    def step(self, actions: Any) -> Any:
        self._latest, *results = self._copies.step(actions)
        return self._latest, *results
