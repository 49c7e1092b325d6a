"""A plugin-based reinforcement-learning workbench.

The public API is the names here, and in `zoo.commands`, `zoo.nn` and `zoo.testing`. Every other
module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zoo.envs.gymnasium_ids import register_with_gymnasium

if TYPE_CHECKING:
    from zoo.analysis.report import analyze
    from zoo.comparison.reporting import report
    from zoo.compiling import compiled
    from zoo.dataset import Dataset
    from zoo.envs.batched import BatchedEnv
    from zoo.envs.capabilities import Keyboard, Snapshots, VectorSnapshots
    from zoo.envs.mirror import Mirror
    from zoo.envs.recipe import make, make_vec
    from zoo.errors import ZooError
    from zoo.experiments.sweeping import sweep
    from zoo.experiments.tuning import tune
    from zoo.games.pool import Pool
    from zoo.games.round_robin import tournament
    from zoo.plugins.hookspecs import hookimpl
    from zoo.plugins.registry import lookup
    from zoo.policies.base import Policy
    from zoo.policies.evaluation import evaluate
    from zoo.policies.heads import Head
    from zoo.policies.loading import load
    from zoo.policies.rollouts import rollouts
    from zoo.policies.weights import save
    from zoo.protocols import Agent, Buffer, Setup
    from zoo.settings.model import Count, Settings
    from zoo.show.curves import plot
    from zoo.show.playback import play
    from zoo.training.start import resume, train

__all__ = [
    "Agent",
    "BatchedEnv",
    "Buffer",
    "Count",
    "Dataset",
    "Head",
    "Keyboard",
    "Mirror",
    "Policy",
    "Pool",
    "Settings",
    "Setup",
    "Snapshots",
    "VectorSnapshots",
    "ZooError",
    "analyze",
    "compiled",
    "evaluate",
    "hookimpl",
    "load",
    "lookup",
    "make",
    "make_vec",
    "play",
    "plot",
    "report",
    "resume",
    "rollouts",
    "save",
    "sweep",
    "tournament",
    "train",
    "tune",
]

# Each name is imported on first use, so that `zoo --help` and `zoo list` stay quick.
_HOMES = {
    "analysis.report": ("analyze",),
    "comparison.reporting": ("report",),
    "compiling": ("compiled",),
    "dataset": ("Dataset",),
    "envs.batched": ("BatchedEnv",),
    "envs.capabilities": ("Keyboard", "Snapshots", "VectorSnapshots"),
    "envs.mirror": ("Mirror",),
    "envs.recipe": ("make", "make_vec"),
    "errors": ("ZooError",),
    "experiments.sweeping": ("sweep",),
    "experiments.tuning": ("tune",),
    "games.pool": ("Pool",),
    "games.round_robin": ("tournament",),
    "plugins.hookspecs": ("hookimpl",),
    "plugins.registry": ("lookup",),
    "policies.base": ("Policy",),
    "policies.evaluation": ("evaluate",),
    "policies.heads": ("Head",),
    "policies.loading": ("load",),
    "policies.rollouts": ("rollouts",),
    "policies.weights": ("save",),
    "protocols": ("Agent", "Buffer", "Setup"),
    "settings.model": ("Count", "Settings"),
    "show.curves": ("plot",),
    "show.playback": ("play",),
    "training.start": ("resume", "train"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"zoo.{home}"), name)
    raise AttributeError(f"module 'zoo' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


register_with_gymnasium()
