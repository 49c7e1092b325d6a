"""Self-imitation learning (Oh et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import torch
from pydantic import Field
from torch import Tensor

import zoo
from zoo import rl
from zoo.nn import require_memory
from zoo.recording import recorded
from zoo_actor_critic import A2C, A2CSettings
from zoo_self_imitation.counters import Counters
from zoo_self_imitation.episodes import STACK, Episode, OpenEpisodes
from zoo_self_imitation.replay import EpisodeReplay

MIN_PRIORITY = 1e-6
LONG_EPISODE = 1000  # an episode with fewer steps is never truncated to save memory


class SILSettings(A2CSettings):
    recurrent: None = None
    """It stays unset, as SIL replays single steps."""
    sil_updates: int = Field(4, ge=0)
    """M: SIL updates after each A2C update."""
    sil_batch_size: zoo.Count = Field(512, ge=2)
    """Steps in each SIL update."""
    sil_vf_coef: zoo.Schedulable = Field(0.01, ge=0)
    """c_V: the weight of the critic's term."""
    sil_ent_coef: zoo.Schedulable = Field(0.01, ge=0)
    """c_H: the weight of the entropy bonus on used steps, which are those whose return beats V."""
    sil_max_advantage: float = Field(1.0, ge=0)
    """The upper bound at which advantages are clipped, or 0 for none."""
    sil_min_used: int = Field(64, ge=1)
    """The loss is divided by the number of used steps, or by this if that is more."""
    sil_positive_only: bool = False
    """Whether only episodes with a positive reward are stored."""
    sil_buffer: str = "prioritized"
    """A name from `zoo list buffers`."""
    buffer_size: zoo.Count = Field(100_000, ge=1, le=10**8)
    """Steps that each of SIL's buffers holds."""
    priority_alpha: float = Field(0.6, ge=0, le=1)
    """A step is sampled in proportion to its advantage to this power."""
    priority_beta: zoo.Schedulable = Field(0.1, ge=0, le=1)
    """The exponent of the importance weights. 1 undoes the bias of prioritised sampling."""


def imitation_loss(
    log_probs: Tensor,
    entropies: Tensor,
    values: Tensor,
    batch: Mapping[str, Tensor],
    settings: SILSettings,
) -> tuple[Tensor, Tensor]:
    """Return the loss, and the detached advantages A = clip(G - V, 0, max). Inputs and A are [row].

    [sum w A (-log pi - c_V V / 2) - c_H sum over A > 0 of w entropy] / max(rows with A > 0, floor)
    """
    advantages = (batch["returns"] - values.detach()).clamp(0, settings.sil_max_advantage or None)
    used = advantages > 0
    terms = advantages * (log_probs + 0.5 * settings.sil_vf_coef * values)
    terms = terms + settings.sil_ent_coef * used * entropies
    loss = -(batch["weights"] * terms).sum() / used.sum().clamp(min=settings.sil_min_used)
    return loss, advantages


class SIL(A2C):
    """A2C plus self-imitation: it replays past actions whose return beat the value estimate."""

    Settings: ClassVar[type[SILSettings]] = SILSettings
    ranges: ClassVar[Mapping[str, str]] = {
        **A2C.ranges,
        "sil_updates": "1,2,4,8",
        "sil_vf_coef": "0.01..0.5:log",
    }
    settings: SILSettings

    def __init__(self, setup: zoo.Setup, settings: SILSettings) -> None:
        super().__init__(setup, settings)
        env, size = setup.env, settings.buffer_size
        rows = min(settings.sil_batch_size, size)
        learning = self.memory_needed() + self.policy.network.batch_bytes(env.observation, rows)
        what = f"agent.buffer_size={size}, with agent.sil_batch_size={settings.sil_batch_size},"
        require_memory(size * self.step_bytes() + learning, what)
        max_length = max(size // env.num_envs, LONG_EPISODE)
        self.episodes = OpenEpisodes(
            env.num_envs, "frame_stack" in env.metadata, max_length, settings
        )
        self.replay = self.new_replay()
        self.counters = Counters(refreshing=self.needs_snapshots)

    def iterate(self, progress: float) -> Mapping[str, float]:
        rollout = self.collect(progress)
        self.learn(rollout, progress)
        for episode in self.episodes.add(rollout):
            self.remember(episode)
        self.imitate(progress)
        self.cap_std()
        return self.metrics.pop() | self.counters.metrics()

    def remember(self, episode: Episode) -> None:
        if not self.settings.sil_positive_only or (episode["rewards"] > 0).any():
            self.replay.add(episode)

    def imitate(self, progress: float) -> None:
        settings, sources = self.settings, self.sources()
        if not sources:
            return
        sizes = [size for _, size in sources]
        # The first batches may each have another size, and are not worth recording.
        is_full = sum(sizes) == min(settings.sil_batch_size, settings.buffer_size)
        step = self.imitate_batch if is_full else self._imitate_batch
        for _ in range(settings.sil_updates):
            batch, *others = (each.sample(size, settings.priority_beta) for each, size in sources)
            if others:
                batch = {
                    name: torch.cat([batch[name], *(o[name] for o in others)]) for name in batch
                }
            priorities, used = step(batch, progress)
            for (replay, _), part in zip(sources, priorities.cpu().split(sizes), strict=True):
                replay.buffer.prioritize(part)
            self.counters.count_batch(batch, used)

    @recorded
    def imitate_batch(self, batch: dict[str, Tensor], progress: float) -> tuple[Tensor, Tensor]:
        return self._imitate_batch(dict(batch), progress)

    def _imitate_batch(self, batch: dict[str, Tensor], progress: float) -> tuple[Tensor, Tensor]:
        """Take a step on SIL's loss. Return each row's priority, and whether it was used."""
        network, settings = self.policy.network, self.settings
        outputs, values = network(batch)
        log_probs, entropies = network.distribution.log_prob_and_entropy(outputs, batch["actions"])
        loss, advantages = self.sil_loss(batch, log_probs, entropies, values)
        grad_norm = self.optimizer.step(loss, rl.lr_scale(settings.schedule, progress))
        self.metrics.add({"sil_loss": loss, "sil_grad_norm": grad_norm})
        return advantages.clamp(min=MIN_PRIORITY) ** settings.priority_alpha, advantages > 0

    def sil_loss(
        self, batch: Mapping[str, Tensor], log_probs: Tensor, entropies: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss of a replayed batch, and each row's advantage, which is its priority."""
        return imitation_loss(log_probs, entropies, values, batch, self.settings)

    def sources(self) -> list[tuple[EpisodeReplay, int]]:
        """Return the replay buffers that a batch comes from, each with its number of rows."""
        size = min(self.settings.sil_batch_size, len(self.replay))
        return [(self.replay, size)] if size else []

    def new_replay(self) -> EpisodeReplay:
        buffer_class = zoo.lookup("buffer", self.settings.sil_buffer)
        buffer = buffer_class(self.settings.buffer_size, self.setup.rng)
        return EpisodeReplay(buffer, self.policy.network.inputs.shapes, self.setup.device)

    def step_bytes(self) -> int:
        """Estimate the bytes that the replay buffers take for each step of their capacity."""
        env = self.setup.env
        parts = self.policy.network.tensors(env.observation)
        if "frame_stack" in env.metadata:
            parts[STACK] = parts[STACK][:, -1]
        action = 8 * self.policy.network.distribution.size
        return sum(part[0].nbytes for part in parts.values()) + action + 48  # and its priority

    @classmethod
    def unused_settings(cls, settings: Any, action_space: gymnasium.Space[Any]) -> set[str]:
        unused = set() if settings.sil_updates else {"sil_vf_coef"}
        return unused | super().unused_settings(settings, action_space)

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super().upgrade_state(state, version)
        state["replay"] = state.pop("memory")
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.setup.env.has_restarted:
            self.episodes.drop_open()
