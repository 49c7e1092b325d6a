"""Lucid dreaming for experience replay (Du et al., 2022): SIL that refreshes old memories."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

import zoo
from zoo_actor_critic.episodes import FRAMES, SIZES, SNAPSHOTS, STACK, Episode, stack_at
from zoo_actor_critic.memory import Memory
from zoo_actor_critic.refresher import Refresher
from zoo_actor_critic.sil import SIL, SILSettings
from zoo_actor_critic.teacher import Teacher


class LiDERSettings(SILSettings):
    variant: Literal["lider", "add_all", "one_buffer", "sample_r"] = "lider"
    """add_all keeps every refresh, one_buffer adds them to D, and sample_r imitates R alone."""
    refreshers: int = Field(0, ge=0)
    """How many of the envs refresh, or 0 for one in 16."""
    replay_luck: bool = False
    """Whether a refresh meets the same random events as the episode that it goes back to."""
    teacher: str | None = None
    """Weights whose likeliest actions play the refreshes, in place of the learner's samples."""


class LiDER(SIL):
    """`memory` is the paper's D, with the actors' episodes, and `improved` is its R."""

    Settings = LiDERSettings
    needs_snapshots = True
    settings: LiDERSettings

    def __init__(self, setup: zoo.Setup, settings: LiDERSettings) -> None:
        super().__init__(setup, settings)
        self.improved = self.new_memory()
        self.refresher = Refresher(
            setup,
            self.actors(setup.env.num_envs),
            self.memory,
            settings.replay_luck,
            None if settings.teacher is None else Teacher(settings.teacher, setup),
            self.collect.view,
            self.policy.network.distribution,
        )

    def actors(self, envs: int) -> int:
        refreshers = self.settings.refreshers or max(envs // 16, 1)
        if refreshers >= envs:
            raise zoo.ZooError(
                f"{refreshers} of run.envs={envs} would refresh, which leaves none to act. Raise "
                "run.envs, or lower agent.refreshers."
            )
        return envs - refreshers

    def iterate(self, progress: float) -> Mapping[str, float]:
        rollout = self.collect(self.policy.network, progress, self.refresher)
        envs = self.setup.env.num_envs

        def acted(rows: Tensor) -> Tensor:
            return torch.unflatten(rows, 0, (-1, envs))[:, : self.actors(envs)].flatten(0, 1)

        rows = {name: acted(column) for name, column in rollout.rows.items()}
        figures = self.learn(rows, (acted(rollout.outputs), acted(rollout.values)), progress)
        old_returns, snapshots = self.refresher.hand_over()
        for episode in self.episodes.add(rollout, {"old": old_returns}, snapshots):
            if np.isnan(episode["old"][0]):
                self.remember(episode)
            elif np.isfinite(episode["old"][0]):  # or it is the rest of a refresh that was cut
                self.judge(episode, progress)
        return figures | self.imitate(progress)

    def judge(self, refresh: Episode, progress: float) -> None:
        """Learn from a refresh and keep it, if it did better than the episode that it left."""
        new, old = float(refresh["returns"][0]), float(refresh["old"][0])
        self.counters.count_refresh(new, old)
        if new <= old and self.settings.variant != "add_all":
            return
        self._update_on(refresh, progress)
        if self.settings.variant == "one_buffer":
            self.memory.add(refresh, refresh=True)
        else:  # nothing goes back to the states of R
            kept = {name: c for name, c in refresh.items() if name not in (SNAPSHOTS, SIZES)}
            self.improved.add(kept, refresh=True)

    def _update_on(self, refresh: Episode, progress: float) -> None:
        network = self.policy.network
        if FRAMES in refresh:
            stacks = [stack_at(refresh, step) for step in range(len(refresh["returns"]))]
            refresh = refresh | {STACK: np.stack(stacks)}
        names = (*network.inputs.shapes, "choices", "returns")
        batch = {name: torch.from_numpy(refresh[name]).to(self.setup.device) for name in names}
        outputs, values = network(batch)
        batch["advantages"] = batch["returns"] - values.detach()
        self.descend(self.loss(batch, outputs, values, progress)[0], progress)

    def sources(self) -> list[tuple[Memory, int]]:
        size = self.settings.sil_batch_size
        if self.settings.variant == "sample_r":
            return [(self.improved, min(size, len(self.improved)))] if len(self.improved) else []
        if min(len(self.memory), len(self.improved)) < (size + 1) // 2:
            return super().sources()
        return [(self.memory, size - size // 2), (self.improved, size // 2)]

    def step_bytes(self) -> int:
        memories = 1 if self.settings.variant == "one_buffer" else 2
        return memories * super().step_bytes() + len(self.setup.env.snapshots()[0])
