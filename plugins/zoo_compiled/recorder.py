"""Keeps each method's recordings, and decides when to replay it, record it or leave it to torch."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo import recording
from zoo_compiled import trees
from zoo_compiled.machine.programs import Helpers
from zoo_compiled.recordings import Recording
from zoo_compiled.refusals import Refusal
from zoo_compiled.rollouts import Rollout
from zoo_compiled.taking import Take
from zoo_compiled.tapes import Tape

T = TypeVar("T")
MOST_KEPT = 12  # recordings of one method
# A recording takes as long as torch does for about 200 calls. Each adds 1 to a method's debt, and
# each replay pays some of that off.
REPAYMENT, MOST_DEBT = 1 / 200, 20
KNOWN_TO_VARY = "lr", "step", "updates"  # which saves the recording that would find that out

log = logging.getLogger("zoo")


@dataclass
class Standing:
    """A checkpoint keeps this, so that a resumed run leaves a method to torch at the same step."""

    debt: float = 0
    refusal: str | None = None


@dataclass(eq=False)
class Entry:
    signature: list[Any]
    recording: Recording
    rollout: Rollout | None = None


@dataclass
class Recordings:
    standing: Standing
    entries: list[Entry] = field(default_factory=list)  # with the latest to be used first


class Recorder(recording.Recorder):
    def __init__(self, warns: bool = True) -> None:
        self._warns, self._helpers = warns, Helpers()
        self._standings: dict[str, Standing] = {}
        self._recordings: dict[Callable[..., Any], Recordings] = {}
        self._varying: set[Hashable] = set(KNOWN_TO_VARY)
        self._gradients: dict[Tensor, Tensor] = {}
        self._names: dict[Hashable, int] = {}
        self._tape: Tape | None = None  # of the latest rollout

    def refusal(self) -> str | None:
        refused = ((name, each.refusal) for name, each in self._standings.items() if each.refusal)
        return next((f"{name} cannot be replayed: {reason}" for name, reason in refused), None)

    def state_dict(self) -> dict[str, Any]:
        methods = {name: asdict(standing) for name, standing in self._standings.items()}
        return {
            "methods": methods,
            "varying": sorted(n for n in self._varying if isinstance(n, str)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._standings = {name: Standing(**saved) for name, saved in state["methods"].items()}
        self._varying.update(state["varying"])
        self._recordings = {}

    def call(self, method: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        call = trees.Arguments(arguments)
        if entry := self._entry(method, call):
            result: T = entry.recording.replay(call.tensors)
            return result
        return _with_torch(method, arguments)

    def call_each(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        owner, batches, *others = arguments
        count = len(next(iter(batches.values())))
        firsts = {name: column.contiguous()[0] for name, column in batches.items()}
        call = trees.Arguments((owner, firsts, *others))
        entry = self._entry(method, call)
        if entry and entry.recording.leaves_itself_valid and len(call.tensors) == len(firsts):
            entry.recording.replay(call.tensors, count=count)
        else:
            super().call_each(method, arguments)

    def call_as_step(
        self, method: Callable[..., T], arguments: tuple[Any, ...], t: int, steps: int
    ) -> T:
        call = trees.Arguments(arguments)
        call.signature.append(steps)
        if not (entry := self._entry(method, call, steps=steps)):
            self._tape = None
            return _with_torch(method, arguments)
        tape = entry.recording.tape
        assert tape
        is_in_order = not t or (tape is self._tape and tape.written == t)
        self._tape, tape.written = tape if is_in_order else None, t + 1
        result: T = entry.recording.replay(call.tensors, tape.addresses[t])
        return result

    def call_after_steps(self, method: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        tape, self._tape, call = self._tape, None, trees.Arguments(arguments)
        if not tape or tape.written != tape.steps:
            return self.call(method, arguments)
        call.signature.append(tape)
        if entry := self._entry(method, call, reads=tape):
            result: T = entry.recording.replay(call.tensors)
            return result
        return _with_torch(method, arguments)

    def play(
        self,
        method: Callable[..., Any],
        arguments: tuple[Any, ...],
        env_step: recording.EnvStep,
        results: Sequence[NDArray[Any]],
        is_kept: bool,
    ) -> list[Tensor] | None:
        owner, actor, parts, noise = arguments
        steps = len(results[0])
        call = trees.Arguments((owner, actor, {k: part[0] for k, part in parts.items()}, noise[0]))
        call.signature += env_step, steps, is_kept

        def finish(entry: Entry) -> None:
            entry.rollout = Rollout(entry.recording, env_step, results, self._helpers)

        entry = self._entry(method, call, steps * is_kept, finish=finish)
        if not (entry and entry.rollout and entry.rollout.is_possible):
            return None
        self._tape = entry.recording.tape
        if self._tape:
            self._tape.written = steps
        return entry.rollout.play(call.tensors, results)

    def is_pure(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> bool:
        def check(entry: Entry) -> None:
            if entry.recording.has_effects:
                raise Refusal("it draws noise or changes something, and so cannot be run twice")

        return bool(self._entry(method, trees.Arguments(arguments), finish=check))

    def defer(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        self._take.defer(method, arguments)

    def _entry(
        self,
        method: Callable[..., Any],
        call: trees.Arguments,
        steps: int = 0,
        reads: Tape | None = None,
        finish: Callable[[Entry], None] | None = None,
    ) -> Entry | None:
        """Return a recording that holds for this call, or None if the method is left to torch.

        With `steps`, a new recording writes a tape of that length.
        """
        if (known := self._recordings.get(method)) is None:
            standing = self._standings.setdefault(method.__qualname__, Standing())
            known = self._recordings[method] = Recordings(standing)
        standing, entries, signature = known.standing, known.entries, call.signature
        if standing.refusal:
            return None
        signature += torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), _modes()
        for may_adapt in False, True:
            for entry in entries:
                if entry.signature == signature and entry.recording.holds(call, may_adapt):
                    if entry is not entries[0]:
                        entries.remove(entry)
                        entries.insert(0, entry)
                    if standing.debt > 0:
                        standing.debt -= REPAYMENT
                    return entry
        try:
            self._run_up_debt(standing, [each for each in entries if each.signature == signature])
            entry = Entry(signature, self._record(method, call, steps, reads))
            (finish or self._compile)(entry)
        except Refusal as refusal:
            standing.refusal = str(refusal)
            entries.clear()
            if self._warns:
                log.warning("%s runs with torch, as %s.", method.__qualname__, refusal)
            return None
        entries[:] = entry, *entries[: MOST_KEPT - 1]
        return entry

    def _compile(self, entry: Entry) -> None:
        entry.recording.compile(self._helpers)

    def _run_up_debt(self, standing: Standing, alike: list[Entry]) -> None:
        changes = [entry.recording.changes() for entry in alike]  # each may be of another branch
        self._varying.update(*(varied for varied, _ in changes))
        name = changes[0][1] if changes else "the shape of its tensors"
        standing.debt += 1
        if standing.debt > MOST_DEBT:
            raise Refusal(f"{name} keeps changing")

    def _record(
        self, method: Callable[..., Any], call: trees.Arguments, steps: int, reads: Tape | None
    ) -> Recording:
        if _modes():
            raise Refusal("a mode of torch is active")
        self._take, self.is_recording = Take(call, self._varying), True
        token = recording.recorder.set(self)
        try:
            self._take.run(method, self._names if steps or reads else None)
            new = Recording(self._take, self._gradients, steps, reads)
        finally:
            recording.recorder.reset(token)
            self.is_recording = False
            del self._take
        if not new.holds(call, may_adapt=False):
            raise Refusal(f"{new.changes()[1]} changes as it runs")
        return new


def _with_torch(method: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    token = recording.recorder.set(None)  # or the methods that it calls would lose their graphs
    try:
        return method(*arguments)
    finally:
        recording.recorder.reset(token)


def _modes() -> int:
    return int(torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack())
