"""Torch parts for agents: from observations of any supported space to flat features."""

from zoo.nn.features import Features
from zoo.nn.inputs import Inputs, RunningMoments

__all__ = ["Features", "Inputs", "RunningMoments"]
