"""One env, played a step at a time by a policy or a person, for a window or a recording."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.envs.builder import EnvDescription
from zoo.envs.global_rng import seeded_globals
from zoo.envs.monitor import metric_value
from zoo.errors import ZooError, one_line
from zoo.protocols.capabilities import RAW_RETURN, Keyboard, metric_names
from zoo.protocols.policy import Policy
from zoo.spaces import stack


class Game:
    """`action` and `probabilities` belong to the state on show: they are what comes next."""

    def __init__(
        self, env: EnvDescription, policy: Policy | None, deterministic: bool, seed: int
    ) -> None:
        self.name, self.policy, self.deterministic = env.name, policy, deterministic
        if not env.can_draw:
            raise ZooError(
                f"{self.name} draws no pictures, as 'rgb_array' is not among the render_modes "
                "in its metadata. Add that, or score it with `zoo eval`."
            )
        if policy is None and not env.has_keyboard:
            raise ZooError(f"{self.name} has no keyboard controls. Drop --human.")
        with seeded_globals():  # or an env that seeds them when it is built would override ours
            self.env = env.make("rgb_array")
        metadata = self.env.metadata
        self.fps: float = (policy is None and metadata.get("human_fps")) or (
            metadata.get("render_fps") or 30
        )
        self.metrics = metric_names(metadata)
        self.finished: list[list[float]] = []  # a row of metrics for each episode
        # It is told the observation before a step, the action, the reward and any termination.
        self.on_step: Callable[[Any, Any, float, bool], None] = lambda *step: None
        self._begin(seed)

    def _begin(self, seed: int | None = None) -> None:
        observation, self.info = self.env.reset(seed=seed)
        self.episode, self.steps, self.score, self.over = len(self.finished) + 1, 0, 0.0, False
        self._rewards, self.terminated = 0.0, False
        self._consider(observation)

    def _consider(self, observation: Any) -> None:
        self.observation = observation
        self.action = self.probabilities = None
        if self.policy and not self.over:
            batch = stack(self.env.observation_space, [observation])
            self.action = self.policy.act(batch, self.deterministic)[0]
            known = self.policy.probabilities(batch)
            self.probabilities = None if known is None else known[0]

    def advance(self, keys: Sequence[str] = ()) -> None:
        """Take one step, or begin the next episode if this one is over."""
        if self.over:
            self._begin()
            return
        if self.policy is None and isinstance(self.env.unwrapped, Keyboard):
            self.action = self.env.unwrapped.action_for_keys(keys)
        observation, reward, terminated, truncated, self.info = self.env.step(self.action)
        self.steps += 1
        self._rewards += float(reward)
        self.terminated, self.over = terminated, terminated or truncated
        raw = self.info.get(RAW_RETURN)
        self.score = self._rewards if raw is None else metric_value(raw, RAW_RETURN)
        if self.over:
            own = [metric_value(self.info.get(name), name) for name in self.metrics[2:]]
            self.finished.append([self.score, self.steps, *own])
        before, action = self.observation, self.action
        self._consider(observation)
        self.on_step(before, action, float(reward), bool(terminated))

    def picture(self) -> NDArray[np.uint8]:
        try:
            picture: Any = self.env.render()
        except ZooError:
            raise
        except Exception as error:
            raise ZooError(f"{self.name} failed to draw itself ({one_line(error)}).") from error
        if np.ndim(picture) != 3 or np.shape(picture)[2] not in (3, 4):
            raise ZooError(
                f"The render() of {self.name} must give a height x width x 3 array. It gets no "
                "`mode` argument, as in the old Gym API: read self.render_mode."
            )
        if np.asarray(picture).dtype.kind == "f" and np.max(picture) <= 1:
            picture = 255 * np.asarray(picture)
        return np.asarray(picture, np.uint8)[..., :3]

    def close(self) -> None:
        self.env.close()
