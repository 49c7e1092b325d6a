"""Assigns jobs to workers, and restarts a job from its checkpoint if its worker dies.

A job that finds the GPU full waits until another has ended, and from then on fewer run at once.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from joblib import cpu_count

from zoo.errors import ZooError, require_extra
from zoo.experiments.board import Board
from zoo.experiments.jobs import Job
from zoo.experiments.local_worker import Event, LocalWorker
from zoo.experiments.resources import Resources
from zoo.process_state import as_caller
from zoo.storage import run_folder
from zoo.terminal import counted
from zoo.training.signals import Stop

MAX_RETRIES = 2
POLL_INTERVAL = 0.05  # seconds
# What torch, CUDA, cuBLAS or cuDNN, and `require_memory` say. They share no type of exception.
GPU_IS_FULL = re.compile(r"CUDA (error: )?out of memory|_STATUS_\w*ALLOC\w*_FAILED|GPU can spare")


class Worker(Protocol):
    def begin(self, request: dict[str, Any]) -> None: ...
    def stop(self) -> None: ...
    def poll(self) -> list[Event]: ...
    def close(self) -> None: ...


@dataclass
class Task:
    job: Job
    worker: Worker
    deaths: int = 0
    stopping: bool = False
    had_company: bool = False

    def stop(self) -> None:
        if not self.stopping:
            self.stopping = True
            self.worker.stop()


class WorkerPool:
    def __init__(self, spawn: Callable[[], Worker], size: int, signals: Stop, board: Board) -> None:
        self._spawn, self._size, self.signals, self.board = spawn, size, signals, board
        self._tasks: list[Task] = []
        self._waiting: list[Job] = []  # for memory on the GPU
        self._full_size = size

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Event]]:
        """Run jobs and yield their events, "end" last. Take a job only when a worker is free."""
        queue, idle = iter(jobs), list[Worker]()
        try:
            while True:
                while len(self._tasks) < self._size and self.signals.signal is None:
                    job = self._waiting.pop(0) if self._waiting else next(queue, None)
                    if job is None:
                        break
                    self._tasks.append(Task(job, idle.pop() if idle else self._spawn()))
                    self._tasks[-1].worker.begin(job.request())
                while idle:  # on a cluster, another job may be waiting for their CPUs
                    idle.pop().close()
                if not self._tasks:
                    return
                for task in self._tasks:
                    task.had_company |= len(self._tasks) > 1
                with as_caller():  # which lets other threads use zoo meanwhile
                    time.sleep(POLL_INTERVAL)
                for task in list(self._tasks):
                    yield from self._poll(task, idle)
                self.board.refresh()
        finally:
            for worker in idle + [task.worker for task in self._tasks]:
                worker.close()
            self._tasks.clear()
            self._waiting.clear()

    def _poll(self, task: Task, idle: list[Worker]) -> Iterator[tuple[Job, Event]]:
        if self.signals.signal is not None:
            task.stop()
        for event in task.worker.poll():
            if event.get("status") == "stopped" and not task.stopping:
                event |= {"status": "died", "error": "Its worker was told to stop."}
            if event.get("status") == "died":
                task.worker.close()
                if task.deaths < MAX_RETRIES and not task.stopping:
                    self.board.log_job(task.job, f"goes back to its checkpoint. {event['error']}")
                    task.deaths, task.worker = task.deaths + 1, self._spawn()
                    task.worker.begin(task.job.request())
                    return
                self._tasks.remove(task)
                event["status"] = "stopped" if task.stopping else "failed"
            elif event.get("status") == "failed" and GPU_IS_FULL.search(event["error"]):
                self._tasks.remove(task)
                task.worker.close()  # which frees all that it holds there
                if task.stopping:
                    event["status"] = "stopped"
                elif task.had_company:
                    self._wait_for_memory(task.job)
                    return
                else:  # it is too large by itself, which says nothing of the others
                    self._size = self._full_size
            elif event["kind"] == "end":
                self._tasks.remove(task)
                idle.append(task.worker)
            self.board.show(task.job, event)
            yield task.job, event

    def _wait_for_memory(self, job: Job) -> None:
        self._waiting.append(job)
        self._size = max(len(self._tasks), 1)
        at_once = counted(self._size, "run")
        self.board.log_job(job, f"waits, as the GPU is full. Training {at_once} at a time.")

    def stop(self, job: Job) -> None:
        for task in self._tasks:
            if task.job is job:
                task.stop()


@contextmanager
def worker_pool(
    out: Path, resources: Resources, threads: int, progress: bool
) -> Iterator[WorkerPool]:
    """Lock `out` and yield a pool. While it is open, Ctrl-C stops and saves its runs."""
    with ExitStack() as stack:
        spawn: Callable[[], Worker] = partial(LocalWorker, threads)
        size = resources.jobs or max(1, cpu_count() // threads)
        if resources.ray:
            require_extra("ray", "--ray", "ray")
            from zoo.experiments import cluster

            stack.enter_context(cluster.connected(resources.ray))
            spawn = partial(cluster.Remote, threads, resources.gpus)
            if not (size := resources.jobs or cluster.capacity(threads, resources.gpus)):
                raise ZooError(
                    f"No node of the cluster has {threads} CPUs and {resources.gpus:g} GPUs. Ask "
                    "for less, or give --jobs to wait for nodes that are yet to come."
                )
        stack.enter_context(run_folder.locked(run_folder.create(out, numbered=False)))
        signals = stack.enter_context(Stop())
        yield WorkerPool(spawn, size, signals, stack.enter_context(Board(out, progress)))


def require_not_a_run(out: Path) -> None:
    if run_folder.is_run(out) or out.is_file():
        raise ZooError(f"{out} is a file or a single run. Choose a separate folder for --out.")
