"""Self-imitation learning (Oh et al., 2018): A2C that also repeats what once went well."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

import zoo
from zoo.nn import require_memory
from zoo_actor_critic.a2c import A2C
from zoo_actor_critic.counters import Counters
from zoo_actor_critic.episodes import STACK, Episode, Episodes
from zoo_actor_critic.memory import Memory
from zoo_actor_critic.settings import A2CSettings

LEAST_PRIORITY = 1e-6
LONG_EPISODE = 1000  # steps, below which no episode is cut to save memory


class SILSettings(A2CSettings):
    sil_updates: int = Field(4, ge=0)
    """M: SIL updates after each A2C update."""
    sil_batch_size: zoo.Count = Field(512, ge=2)
    """Rows in each of them."""
    sil_vf_coef: float = Field(0.01, ge=0)
    """c_V: the weight of the critic's term."""
    sil_ent_coef: float = Field(0.01, ge=0)
    """c_H: the weight of the entropy of used rows."""
    sil_max_advantage: float = Field(1.0, ge=0)
    """Where advantages are clipped, or 0 for nowhere."""
    sil_min_used: int = Field(64, ge=1)
    """The loss is divided by the number of used rows, or by this if that is more."""
    sil_positive_only: bool = False
    """Whether only episodes with a positive reward are stored."""
    sil_buffer: str = "prioritized"
    """A name from `zoo list buffers`."""
    buffer_size: zoo.Count = Field(100_000, ge=1, le=10**8)
    """Steps that each of SIL's buffers holds."""
    priority_alpha: float = Field(0.6, ge=0, le=1)
    """A row is drawn in proportion to its advantage to this power."""
    priority_beta: float = Field(0.1, ge=0, le=1)
    """How far importance weights undo that."""


def imitation_loss(
    log_probs: Tensor,
    entropies: Tensor,
    values: Tensor,
    batch: Mapping[str, Tensor],
    settings: SILSettings,
) -> tuple[Tensor, Tensor]:
    """The loss, and each row's A = clip(G - V, 0, max), through which no gradient flows.

    [sum w A (-log pi - c_V V / 2) - c_H sum over A > 0 of w entropy] / max(rows with A > 0, floor)
    """
    gains = (batch["returns"] - values.detach()).clamp(0, settings.sil_max_advantage or None)
    used = gains > 0
    terms = gains * (log_probs + 0.5 * settings.sil_vf_coef * values)
    terms = terms + settings.sil_ent_coef * used * entropies
    return -(batch["weights"] * terms).sum() / used.sum().clamp(min=settings.sil_min_used), gains


class SIL(A2C):
    """Stores whole episodes, and learns from the steps whose return beat the critic's value."""

    Settings: ClassVar[type[SILSettings]] = SILSettings
    ranges: ClassVar[Mapping[str, str]] = {
        **A2C.ranges,
        "sil_updates": "1,2,4,8",
        "sil_vf_coef": "0.01..0.5:log",
    }
    settings: SILSettings

    def __init__(self, setup: zoo.Setup, settings: SILSettings) -> None:
        super().__init__(setup, settings)
        self.setup, envs = setup, setup.env.num_envs
        size = settings.buffer_size
        imitating = self.batch_bytes(setup.env, min(settings.sil_batch_size, size))
        learning = self.rollout_bytes(setup.env) + imitating
        what = f"agent.buffer_size={size}, with agent.sil_batch_size={settings.sil_batch_size},"
        require_memory(size * self.step_bytes() + learning, what)
        longest = max(settings.buffer_size // envs, LONG_EPISODE)
        self.episodes = Episodes(envs, "frame_stack" in setup.env.metadata, longest, settings)
        self.memory = self.new_memory()
        self.counters = Counters(refreshing=self.needs_snapshots)

    def iterate(self, progress: float) -> Mapping[str, float]:
        rollout = self.collect(self.policy.network, progress)
        figures = self.learn(rollout.rows, (rollout.outputs, rollout.values), progress)
        for episode in self.episodes.add(rollout):
            self.remember(episode)
        return figures | self.imitate(progress)

    def remember(self, episode: Episode) -> None:
        if not self.settings.sil_positive_only or (episode["rewards"] > 0).any():
            self.memory.add(episode)

    def imitate(self, progress: float) -> dict[str, float]:
        network, settings, figures = self.policy.network, self.settings, {}
        sources = self.sources()
        for _ in range(settings.sil_updates if sources else 0):
            samples = [memory.sample(size, settings.priority_beta) for memory, size in sources]
            batch = {name: torch.cat([sample[name] for sample in samples]) for name in samples[0]}
            outputs, values = network(batch)
            log_probs, entropies = network.distribution.score(outputs, batch["choices"])
            loss, gains = imitation_loss(log_probs, entropies, values, batch, settings)
            self.descend(loss, progress)

            priorities = gains.cpu().clamp(min=LEAST_PRIORITY) ** settings.priority_alpha
            shares = priorities.split([size for _, size in sources])
            for (memory, _), share in zip(sources, shares, strict=True):
                memory.buffer.prioritize(share)
            self.counters.count_batch(batch, gains > 0)
            figures["sil_loss"] = loss.item()
        return figures | self.counters.figures()

    def sources(self) -> list[tuple[Memory, int]]:
        """Which memories a batch comes from, and how many of its rows from each."""
        size = min(self.settings.sil_batch_size, len(self.memory))
        return [(self.memory, size)] if size else []

    def new_memory(self) -> Memory:
        kind = zoo.lookup("buffer", self.settings.sil_buffer)
        buffer = kind(self.settings.buffer_size, self.setup.rng)
        return Memory(buffer, self.policy.network.inputs.shapes, self.setup.device)

    def step_bytes(self) -> int:
        """What the memories take for each step of their capacity."""
        env = self.setup.env
        parts = self.policy.network.tensors(env.observation)
        if "frame_stack" in env.metadata:
            parts[STACK] = parts[STACK][:, -1]
        choice = 8 * self.policy.network.distribution.size
        return sum(part[0].nbytes for part in parts.values()) + choice + 48  # and its priority

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if not self.setup.env.has_snapshots:  # its episodes have begun anew
            self.episodes.drop_open()
