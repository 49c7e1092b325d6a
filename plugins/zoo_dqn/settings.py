"""The settings of DQN. Most have SB3's names."""

from typing import Literal

from pydantic import Field

from zoo import rl
from zoo_dqn.policy import Architecture


class DQNSettings(rl.ReplaySettings, Architecture):
    optimizer: Literal["adam", "muon"] = "adam"
    """Adam, or Muon for wide layers with Adam for the rest. Muon suits large batches."""
    double: bool = True
    """Whether the online network chooses the next action, which the target network then values."""
    target_update_interval: int = Field(1, ge=1)
    """Updates between moves of the target network. With tau=1, each move is a copy."""
    max_grad_norm: float = Field(10.0, ge=0)
    """Gradients are clipped to this norm. 0 turns clipping off."""
    exploration_initial_eps: float = Field(1.0, ge=0, le=1)
    """Epsilon at the start: the fraction of the actions in training that are random."""
    exploration_final_eps: float = Field(0.02, ge=0, le=1)
    """Epsilon once it has fallen."""
    exploration_fraction: float = Field(0.3, gt=0, le=1)
    """The fraction of the step budget over which epsilon falls."""
    exploration_repeat: float = Field(0.0, ge=0, lt=1)
    """The chance that an env keeps its random action, or its greedy play, for another step."""
