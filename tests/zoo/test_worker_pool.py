"""How many runs the pool of a sweep puts on a GPU."""

from collections import Counter
from pathlib import Path

import pytest

import zoo
from simulated_gpu import MEMORY, simulated_gpu
from zoo.experiments import worker_pool
from zoo.experiments.board import Board
from zoo.experiments.jobs import Job
from zoo.nn import require_memory
from zoo.settings.sections import sections
from zoo.training.signals import Stop

FULL = "OutOfMemoryError: CUDA out of memory. Tried to allocate 27.71 GiB."


class Card:
    """It has 10 GB, and a worker keeps what its last job took until it is closed."""

    def __init__(self, error=FULL):
        self.error, self.held, self.starts, self.company = error, {}, Counter(), {}


class Worker:
    def __init__(self, card):
        self.card = card

    def begin(self, request):
        card, self.polls = self.card, 0
        self.name, needed = Path(request["out"]).name, request["settings"]["agent"]["gigabytes"]
        card.starts[self.name] += 1
        self.fits = sum(card.held.values()) - card.held.get(self, 0) + needed <= 10
        card.held[self] = needed if self.fits else 0

    def poll(self):
        self.polls += 1
        if not self.fits:
            return [{"kind": "end", "status": "failed", "error": self.card.error}]
        if self.polls == 2:
            self.card.company[self.name] = len(self.card.held)
        return [{"kind": "end", "status": "finished", "error": ""}] if self.polls == 3 else []

    def close(self):
        self.card.held.pop(self, None)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(worker_pool, "POLL_INTERVAL", 0)


def statuses(card, sizes, at_once):
    about = {"agent": "a2c", "env": "snake", "preset": "none", "data": []}
    jobs = [
        Job(about, sections({"agent.gigabytes": size, "run.steps": 1}), Path("out", str(index)))
        for index, size in enumerate(sizes)
    ]
    pool = worker_pool.WorkerPool(lambda: Worker(card), at_once, Stop(), Board(Path("out"), False))
    ends = sorted((int(job.folder.name), event["status"]) for job, event in pool.run(jobs))
    assert not card.held
    return [status for _, status in ends]


@pytest.mark.parametrize(
    "error",
    [
        FULL,
        "AcceleratorError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_runs_that_find_the_gpu_full_wait_and_later_ones_are_held_back(error):
    card = Card(error)
    assert statuses(card, [3] * 9, at_once=5) == ["finished"] * 9
    assert list(card.starts.values()) == [1, 1, 1, 2, 2, 1, 1, 1, 1]
    assert set(card.company.values()) == {3}


def test_zoos_own_refusal_counts_as_a_full_gpu():
    with simulated_gpu(), pytest.raises(zoo.ZooError) as refusal:
        require_memory(2 * MEMORY, "A buffer", "cuda")
    assert statuses(Card(str(refusal.value)), [6, 6], at_once=2) == ["finished"] * 2


def test_a_run_that_is_too_large_by_itself_fails_and_holds_no_others_back():
    card = Card()
    ended = statuses(card, [1, 11, 1, 1, 1, 1, 1], at_once=3)
    assert ended == ["finished", "failed", *["finished"] * 5]
    assert card.company["5"] == 3


def test_a_run_that_fails_for_another_reason_is_not_tried_again():
    card = Card("RuntimeError: CUDA error: device-side assert triggered")
    assert statuses(card, [6, 6], at_once=2) == ["finished", "failed"]
    assert set(card.starts.values()) == {1}
