"""Torch parts for agents: flat features from any supported observation, and gradient steps."""

from zoo.nn.descent import Descent
from zoo.nn.features import Features
from zoo.nn.inputs import Inputs, RunningMoments
from zoo.nn.memory import require_memory

__all__ = ["Descent", "Features", "Inputs", "RunningMoments", "require_memory"]
