"""The interface of experiment trackers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from zoo.errors import require_extra


class Tracker(ABC):
    """Copies a run to a service. It lives in a process of its own, and may be slow or fail."""

    plugin_kind: ClassVar[str] = "tracker"
    needs: ClassVar[tuple[str, str] | None] = None
    """A module that has to be installed, and the extra of zoo that has it."""
    id: str
    """The tracked run's id, which `__init__` sets and gets again when the run resumes."""

    @abstractmethod
    def __init__(
        self, name: str, settings: Mapping[str, Any], folder: Path, run_id: str | None
    ) -> None:
        """Begin a tracked run, or continue `run_id`.

        `settings` are those that may be published, with keys such as "agent.gamma". `folder` is
        for the tracker's own files.
        """

    @classmethod
    def check_installed(cls) -> None:
        if cls.needs:
            require_extra(cls.needs[0], "This tracker", cls.needs[1])

    @abstractmethod
    def log(self, metrics: Mapping[str, float], steps: int) -> None:
        """Record a row of the log. The names are such as "episodes/return"."""

    def log_video(self, path: Path, steps: int) -> None:  # noqa: B027
        """Record an MP4 file of run.video_every."""

    @abstractmethod
    def finish(self, status: str) -> None:
        """End with a status of `zoo_run_ended`."""
