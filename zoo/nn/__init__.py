"""Torch parts for agents: from any supported observation to outputs, and gradient steps."""

from zoo.nn.bounds import Bounds
from zoo.nn.descent import Descent, value_of
from zoo.nn.features import Features, NormalizedReLU
from zoo.nn.inputs import Inputs, RunningMoments
from zoo.nn.memory import require_memory, training_bytes
from zoo.nn.mode_dependence import depends_on_mode
from zoo.nn.networks import ActorAndCritics, Layers, Network, Target
from zoo.nn.recurrent import Recurrent
from zoo.protocols.modes import eval_mode

__all__ = [
    "ActorAndCritics",
    "Bounds",
    "Descent",
    "Features",
    "Inputs",
    "Layers",
    "Network",
    "NormalizedReLU",
    "Recurrent",
    "RunningMoments",
    "Target",
    "depends_on_mode",
    "eval_mode",
    "require_memory",
    "training_bytes",
    "value_of",
]
