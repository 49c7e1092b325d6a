"""Torch parts for agents: from any supported observation to outputs, and gradient steps."""

from zoo.nn.bounds import Bounds
from zoo.nn.descent import Descent, value_of
from zoo.nn.features import Features, NormalizedReLU
from zoo.nn.inputs import Inputs
from zoo.nn.memory import require_memory, training_bytes
from zoo.nn.mode_dependence import depends_on_mode
from zoo.nn.moments import RunningMoments
from zoo.nn.networks import ActorAndCritics, InputSettings, Layers, Network, Target
from zoo.nn.recurrent import Recurrent
from zoo.nn.return_scale import ReturnScale
from zoo.nn.shrinking import IMAGE_SIZE
from zoo.protocols.modes import eval_mode
from zoo.spaces import channels_last, is_image

__all__ = [
    "IMAGE_SIZE",
    "ActorAndCritics",
    "Bounds",
    "Descent",
    "Features",
    "InputSettings",
    "Inputs",
    "Layers",
    "Network",
    "NormalizedReLU",
    "Recurrent",
    "ReturnScale",
    "RunningMoments",
    "Target",
    "channels_last",
    "depends_on_mode",
    "eval_mode",
    "is_image",
    "require_memory",
    "training_bytes",
    "value_of",
]
