"""One env, played a step at a time by a policy or a person, for a window or a recording."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from zoo.envs.checks.contract import as_metric
from zoo.envs.description import EnvDescription
from zoo.envs.wrappers.one_env import TERMINATED
from zoo.errors import ZooError, one_line
from zoo.global_rng import seeded_globals, seeded_step
from zoo.policies.opponents import among_its_own
from zoo.protocols.capabilities import (
    ACTIVE,
    GAME_STEPS,
    LIFE_LOST,
    RAW_RETURN,
    UNWRAPPED_RETURN,
    Keyboard,
    metric_names,
)
from zoo.protocols.masks import ACTION_MASK, is_legal
from zoo.protocols.policy import Player, Policy
from zoo.show.camera import follow_the_robot
from zoo.show.move_picker import MovePicker
from zoo.spaces import select, stack


class Game:
    """An env and its player, which is a policy or, if `policy` is None, a person.

    `action`, `probabilities` and `mask` belong to the current state: they describe the next step.
    In a team they are those of the first player who is to move. Of several roles, `role` is shown.
    """

    role: str | None = None

    def __init__(
        self, env: EnvDescription, policy: Policy | None, deterministic: bool, seed: int
    ) -> None:
        if policy:
            self.role = env.view.role.name if env.game and len(env.game.roles) > 1 else None
            rng, (policy, env) = policy.rng, among_its_own(policy, env, deterministic)
            policy.rng = rng
        self.name, self.policy, self.deterministic = env.name, policy, deterministic
        if not env.can_draw:
            raise ZooError(
                f"{self.name} renders no images, as 'rgb_array' is not among the render_modes "
                "in its metadata. Add that, or score it with `zoo eval`."
            )
        self.action_space, self.picker = env.action_space, None
        if policy is None and not env.has_keyboard:
            if not (env.takes_turns and isinstance(env.action_space, spaces.Discrete)):
                raise ZooError(f"{self.name} has no keyboard controls. Drop --human.")
            self.picker = MovePicker(env.action_space)
        self._team_size, self._has_masks = env.team_size, env.has_masks
        self._player = Player(policy, env.team_size or 1) if policy else None
        with seeded_globals():  # an env's constructor may seed the global RNGs
            self.env = env.make("rgb_array")
        follow_the_robot(self.env, env)
        metadata = self.env.metadata
        human_fps = metadata.get("human_fps") if policy is None else None
        self.fps: float = human_fps or metadata.get("render_fps") or 30
        self.metrics = metric_names(metadata)
        self.finished: list[list[float]] = []  # a row of metrics for each episode
        # Called after each step with the last observation and mask, action, reward and termination.
        self.on_step: Callable[[Any, Any, Any, float, bool], None] = lambda *step: None
        self.next_seed: Callable[[], int | None] = lambda: None  # called before a further episode
        self.begin(seed)

    def begin(self, seed: int | None) -> None:
        observation, self.info = self.env.reset(seed=seed)
        self.episode, self.steps, self.score, self.over = len(self.finished) + 1, 0, 0.0, False
        self._reward_sum, self.terminated = 0.0, False
        if self._player:
            self._player.forget(np.ones(self._team_size or 1, bool))
        self._choose_action(observation)

    def _choose_action(self, observation: Any) -> None:
        self.observation = observation
        self.action: Any = None
        self.probabilities = self.mask = masks = None
        shown = int(self.info[ACTIVE].argmax()) if self._team_size else 0
        if self._has_masks:
            masks = np.atleast_2d(self.info[ACTION_MASK]).astype(bool)
            self.mask = masks[shown]
        if self.over:
            return
        if self.picker:
            self.picker.offer(self.mask)
            self.action = self.picker.selected
        elif self._player:
            batch = (
                observation if self._team_size else stack(self.env.observation_space, [observation])
            )
            policy = self._player.observe(
                batch, masks, self.info[ACTIVE] if self._team_size else None
            )
            self._team_actions = policy.act(batch, self.deterministic)
            self.action = select(self._team_actions, shown)
            probabilities = policy.probabilities(batch)
            self.probabilities = None if probabilities is None else probabilities[shown]

    def pick(self, key: str) -> bool:
        """Pass a key to the picker, and return True if the game should now advance."""
        if self.over or not self.picker:
            return True
        is_played = self.picker.press(key)
        self.action = self.picker.selected
        return is_played

    def advance(self, keys: Sequence[str] = ()) -> None:
        """Take one step, or begin the next episode if this one is over."""
        if self.over:
            self.begin(self.next_seed())
            return
        if self.policy is None and isinstance(self.env.unwrapped, Keyboard):
            self.action = self.env.unwrapped.action_for_keys(keys)
            if self.mask is not None and not is_legal(self.action_space, self.action, self.mask):
                return  # the game waits for a legal action
        action = self._team_actions if self._team_size else self.action
        with seeded_step:
            observation, reward, terminated, truncated, self.info = self.env.step(action)
        if self._player:
            ended = self.info[TERMINATED] if self._team_size else self.info.get(LIFE_LOST, False)
            self._player.forget(np.array(ended))
        self.steps = self.info[GAME_STEPS] if self._team_size else self.steps + 1
        unwrapped = self.info.get(UNWRAPPED_RETURN, self._reward_sum + float(reward))
        self._reward_sum = float(unwrapped)
        self.terminated, self.over = terminated, terminated or truncated
        raw = self.info.get(RAW_RETURN)
        self.score = self._reward_sum if raw is None else as_metric(raw, RAW_RETURN)
        if self.over:
            env_metrics = [as_metric(self.info.get(name), name) for name in self.metrics[2:]]
            self.finished.append([self.score, self.steps, *env_metrics])
        previous = self.observation, self.mask
        self._choose_action(observation)
        self.on_step(*previous, action, float(reward), bool(terminated))

    def render(self) -> NDArray[np.uint8]:
        """Return the env's current image, with shape (height, width, 3)."""
        try:
            image: Any = self.env.render()
        except ZooError:
            raise
        except Exception as error:
            raise ZooError(f"{self.name} failed to render ({one_line(error)}).") from error
        if np.ndim(image) != 3 or np.shape(image)[2] not in (3, 4):
            raise ZooError(
                f"The render() of {self.name} must return a height x width x 3 array. It gets no "
                "`mode` argument, as in the old Gym API: read self.render_mode. A function that "
                "builds the env has to take `render_mode`, and pass it on."
            )
        if np.asarray(image).dtype.kind == "f" and np.max(image) <= 1:
            image = 255 * np.asarray(image)
        return np.asarray(image, np.uint8)[..., :3]

    def close(self) -> None:
        self.env.close()
