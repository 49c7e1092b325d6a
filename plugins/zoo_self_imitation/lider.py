"""Lucid dreaming for experience replay (Du et al., 2022)."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field

import zoo
from zoo_self_imitation.episodes import FRAMES, SIZES, SNAPSHOTS, STACK, Episode, stack_at
from zoo_self_imitation.refresher import Phase, Refresher, columns_from_format_1
from zoo_self_imitation.replay import EpisodeReplay
from zoo_self_imitation.sil import SIL, SILSettings
from zoo_self_imitation.teacher import Teacher


class LiDERSettings(SILSettings):
    variant: Literal["lider", "add_all", "one_buffer", "sample_r"] = "lider"
    """add_all keeps every refresh, one_buffer adds them to D, and sample_r imitates R alone."""
    refreshers: int = Field(0, ge=0)
    """How many of the envs refresh, or 0 for one in 16."""
    replay_luck: bool = False
    """Whether a refresh restores the env's RNG too, and so meets the same random events."""
    teacher: str | None = None
    """Weights that play the refreshes greedily, in place of the learner's policy."""


class LiDER(SIL):
    """SIL that replays stored states, and keeps the episodes that now go better.

    `replay` is the paper's D, with the actors' episodes, and `improved` is its R.
    """

    Settings = LiDERSettings
    needs_snapshots = True
    settings: LiDERSettings

    def __init__(self, setup: zoo.Setup, settings: LiDERSettings) -> None:
        super().__init__(setup, settings)
        self.improved = self.new_replay()
        teacher = None if settings.teacher is None else Teacher(settings.teacher, setup)
        actors = self.on_policy_envs()
        self.refresher = Refresher(setup, actors, self.replay, settings.replay_luck, teacher)
        self.collector.callbacks.append(self.refresher)

    def on_policy_envs(self) -> int:
        envs = self.setup.env.num_envs
        refreshers = self.settings.refreshers or max(envs // 16, 1)
        if refreshers >= envs:
            raise zoo.ZooError(
                f"{refreshers} of run.envs={envs} would refresh, which leaves none to act. Raise "
                "run.envs, or lower agent.refreshers."
            )
        return envs - refreshers

    def iterate(self, progress: float) -> Mapping[str, float]:
        rollout = self.collect(progress)
        self.learn(rollout.of_envs(slice(self.on_policy_envs())), progress)
        # An episode that starts in mid-refresh is the rest of a truncated refresh, and is dropped.
        for episode in self.episodes.add(rollout, *self.refresher.pop_rollout()):
            if episode["phases"][0] == Phase.ACTING:
                self.remember(episode)
            elif episode["phases"][0] == Phase.REFRESH_START:
                self.consider_refresh(episode, progress)
        self.imitate(progress)
        self.cap_std()
        return self.metrics.pop() | self.counters.metrics()

    def consider_refresh(self, refresh: Episode, progress: float) -> None:
        """Learn from a refresh and keep it, if its return beats the stored episode's."""
        new, old = float(refresh["returns"][0]), float(refresh["old_returns"][0])
        self.counters.count_refresh(new, old)
        if new <= old and self.settings.variant != "add_all":
            return
        self._update_on(refresh, progress)
        if self.settings.variant == "one_buffer":
            self.replay.add(refresh, refresh=True)
        else:  # R's states are never restored, so it needs no snapshots
            kept = {name: c for name, c in refresh.items() if name not in (SNAPSHOTS, SIZES)}
            self.improved.add(kept, refresh=True)

    def _update_on(self, refresh: Episode, progress: float) -> None:
        network = self.policy.network
        if FRAMES in refresh:
            stacks = [stack_at(refresh, step) for step in range(len(refresh["returns"]))]
            refresh = refresh | {STACK: np.stack(stacks)}
        wanted = *network.inputs.shapes, "action_masks", "actions", "returns"
        names = [name for name in wanted if name in refresh]
        batch = {name: torch.from_numpy(refresh[name]).to(self.setup.device) for name in names}
        outputs, values = network(batch)
        batch["advantages"] = batch["returns"] - values.detach()
        self.update(batch, outputs, values, progress)

    def sources(self) -> list[tuple[EpisodeReplay, int]]:
        size = self.settings.sil_batch_size
        if self.settings.variant == "sample_r":
            return [(self.improved, min(size, len(self.improved)))] if len(self.improved) else []
        if min(len(self.replay), len(self.improved)) < (size + 1) // 2:
            return super().sources()
        return [(self.replay, size - size // 2), (self.improved, size // 2)]

    def step_bytes(self) -> int:
        buffers = 1 if self.settings.variant == "one_buffer" else 2
        return buffers * super().step_bytes() + len(self.setup.env.snapshots()[0])

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super().upgrade_state(state, version)
        state["refresher"] |= columns_from_format_1(state["refresher"]["to_beat"])
        for pieces in state["episodes"]["pieces"]:
            for piece in pieces:
                piece |= columns_from_format_1(piece.pop("old"))
        return state
