"""Reads the limits that Linux puts on this process's memory. Elsewhere there are none."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

PROCESS = Path("/proc/self")
# By the version of cgroups. In the first, memory.stat also covers ancestors that a container hides.
LIMITS = {
    "cgroup": {"memory.limit_in_bytes": "", "memory.stat": "hierarchical_memory_limit "},
    "cgroup2": {"memory.max": "", "memory.high": ""},
}
RLIMITS = {"RLIMIT_AS": "vms", "RLIMIT_DATA": "data"}  # and psutil's names for what they limit


def cgroup_limit() -> float:
    """Return the lowest limit of this process's cgroups and their ancestors, in bytes."""
    limits = [
        float(found[1])
        for version, folder in _cgroup_folders()
        for file, label in LIMITS[version].items()
        if (found := re.search(rf"^{label}(\d+)$", _read(folder / file), re.MULTILINE))
    ]
    return min(limits, default=math.inf)


def _cgroup_folders() -> Iterator[tuple[str, Path]]:
    groups = {}
    for controllers, path in re.findall(r"^\d+:(.*?):(.*)$", _read(PROCESS / "cgroup"), re.M):
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2|cgroup(?= .*\bmemory\b)) "
    for root, place, version in re.findall(mounts, _read(PROCESS / "mountinfo"), re.M):
        if (group := groups.get(version)) and group.is_relative_to(_unescaped(root)):
            inside = group.relative_to(_unescaped(root))
            for each in (inside, *inside.parents):
                yield version, Path(_unescaped(place), each)


def _unescaped(path: str) -> str:
    """Decode a path in mountinfo, which has spaces and backslashes as octal numbers."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""


def room_under_rlimits() -> float:
    """Return how many more bytes `ulimit -v` and `ulimit -d` let this process allocate."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    limits = {use: process.rlimit(getattr(psutil, name))[0] for name, use in RLIMITS.items()}
    used = process.memory_info()
    rooms = (n - getattr(used, use) for use, n in limits.items() if n != psutil.RLIM_INFINITY)
    return float(max(min(rooms, default=math.inf), 0))
