"""Keeps weights and records videos as a run passes the multiples of two step counts."""

import logging
from collections.abc import Callable
from pathlib import Path

from zoo.errors import one_line
from zoo.storage.run_folder import KEPT, VIDEOS, name_for_steps
from zoo.training.run import Run

log = logging.getLogger("zoo")


class Milestones:
    """Follows run.keep_every and run.video_every, from the untrained policy on."""

    def __init__(self, run: Run) -> None:
        self._run, self._filmer = run, None
        if run.settings.video_every:
            from zoo.show.filmer import Filmer  # pygame loads only when there is something to draw

            assert run.eval_description
            with run.keeping_rng():
                self._filmer = Filmer(run.playable_weights(), run.eval_description)

    def passed(self, before: int, folder: Path, on_video: Callable[[Path, int], None]) -> None:
        """Write what is due since step `before`, which is -1 at the start."""
        run = self._run
        if (mark := self._mark(before, run.settings.keep_every)) is not None:
            run.playable_weights().write(folder / KEPT / f"{name_for_steps(mark)}.safetensors")
        if self._filmer and (mark := self._mark(before, run.settings.video_every)) is not None:
            path = folder / VIDEOS / f"{name_for_steps(mark)}.mp4"
            try:
                with run.keeping_rng():
                    self._filmer.record(run.playable_weights(), mark, path)
            except Exception as error:
                log.warning("There is no video of step %s (%s).", f"{mark:,}", one_line(error))
            else:
                on_video(path, mark)

    def _mark(self, before: int, every: int) -> int | None:
        steps = self._run.steps
        return steps - steps % every if every and steps // every > before // every else None

    def close(self) -> None:
        if self._filmer:
            self._filmer.close()
