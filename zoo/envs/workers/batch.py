"""Copies that are shared out among processes."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo.envs import infos
from zoo.envs.checks.contract import BuildError, Env
from zoo.envs.sources.copies import Copies, too_many_copies
from zoo.envs.workers.processes import EnvProcess, EnvProcesses
from zoo.envs.workers.shares import Share, batch_bytes, shared_batch
from zoo.errors import StorageError, ZooError
from zoo.global_rng import seeded_globals
from zoo.spaces import map_arrays, select
from zoo.state import State


class Workers(Copies):
    """Plays as `InProcess` does. With no `pool`, each copy gets a process of its own."""

    def __init__(
        self, build: Callable[[], Env], n: int, pool: EnvProcesses | None, replays: bool = False
    ) -> None:
        self._local: Share | None = None
        self._own_pool = None
        self._processes: list[EnvProcess] = []
        if pool is None:
            pool = self._own_pool = EnvProcesses(n, main_helps=False)
        self.num_envs, self._shares = n, pool.shares(n)
        self._has_begun_step = False
        try:
            self._build(build, pool, replays)
        except BaseException:
            self.close()
            raise

    def _build(self, build: Callable[[], Env], pool: EnvProcesses, replays: bool) -> None:
        remote = self._shares[1:] if pool.main_helps else self._shares
        processes = pool.started(len(remote))
        with seeded_globals():
            seeds = np.random.randint(2**31 - 1, size=len(remote)).tolist()  # noqa: NPY002
        for process, rows, seed in zip(processes, remote, seeds, strict=True):
            process.hold(partial(Share, build, rows, replays, seed))
        if pool.main_helps:
            self._local = Share(build, self._shares[0], replays, None)
        errors = []
        for process in processes:
            try:
                process.reply()
                self._processes.append(process)
            except BuildError as error:
                errors.append(error)
        if errors:
            raise too_many_copies(errors[0]) if self._processes or self._local else errors[0]

        super().__init__(self.num_envs, self._in_all("first_form"), replays)
        self._share_observations()

    def _share_observations(self) -> None:
        space, n = self.single_observation_space, self.num_envs
        with ExitStack() as stack:
            try:
                # A mapping outlives its name.
                folder = stack.enter_context(
                    tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                )
                # On a full disk, writing to a part of the mapping that has no block is fatal.
                (path := Path(folder, "observations")).write_bytes(bytes(batch_bytes(space, n)))
            except OSError as error:
                place = tempfile.tempdir or "a temporary folder"
                raise StorageError(
                    f"The workers cannot share their observations in {place}: "
                    f"{error.strerror or error}. Make room, or name another folder in TMPDIR."
                ) from error
            self._observations = shared_batch(space, n, str(path))
            self._in_all("open", str(path), n)

    def _in_each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every share at once, each with its own arguments."""
        self._request(method, arguments)
        return self._results(method, arguments)

    def _request(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        if self._has_begun_step:
            raise ZooError("The envs are taking a step, and cannot be used until it has ended.")
        remote = arguments[1:] if self._local else arguments
        for process, each in zip(self._processes, remote, strict=True):
            process.request(method, *each)

    def _results(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        calls = [process.reply for process in self._processes]
        if self._local:
            calls.insert(0, partial(getattr(self._local, method), *arguments[0]))
        results, errors = [], []
        for call in calls:  # all of them, so that the run can still be saved after an env's fault
            try:
                results.append(call())
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return results

    def _in_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._in_each(method, [arguments] * len(self._shares))

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        if self._local and arguments.keys() == {0}:  # which it can answer while the others step
            return self._local.each(method, arguments)
        by_share = [
            (
                method,
                {i - rows.start: a for i, a in arguments.items() if rows.start <= i < rows.stop},
            )
            for rows in self._shares
        ]
        replies = zip(self._shares, self._in_each("each", by_share), strict=True)
        results = {rows.start + i: result for rows, reply in replies for i, result in reply.items()}
        return {index: results[index] for index in arguments}

    def _divided(self, actions: Any) -> list[tuple[Any]]:
        if not isinstance(actions, np.ndarray | dict | tuple):
            actions = np.asarray(actions)
        return [(select(actions, rows),) for rows in self._shares]

    def begin_step(self, actions: Any) -> None:
        """Set the workers going on the next `step`, unless `use_method` would need one of them."""
        if self._local:
            self._request("step", self._divided(actions))
            self._has_begun_step = True

    def step(self, actions: Any) -> Any:
        call = self._results if self._has_begun_step else self._in_each
        self._has_begun_step = False
        results = call("step", self._divided(actions))
        rewards, *flags = np.concatenate([outcomes for outcomes, _ in results], axis=1)
        self._latest = map_arrays(np.copy, self._observations)
        info = infos.join([packed for _, packed in results], self.num_envs)
        return self._latest, rewards, flags[0] > 0, flags[1] > 0, info

    def global_states(self) -> list[State]:
        return self._in_all("get_globals")[bool(self._local) :]

    def set_global_states(self, states: Sequence[State]) -> None:
        for process, state in zip(self._processes, states, strict=False):
            process.request("set_globals", state)
            process.reply()

    def close_extras(self, **arguments: Any) -> None:
        try:
            if self._local:
                self._local.close()
            for process in self._processes:
                if self._has_begun_step:  # the agent failed in the meantime
                    process.close_after("close")
                elif not process.is_busy:
                    process.request("close")
                    process.reply()
        finally:
            if self._own_pool:
                self._own_pool.close()
