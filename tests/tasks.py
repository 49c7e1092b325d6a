"""Envs, wrappers and games such as users bring. Those with masks raise on illegal moves."""

from collections import Counter, deque
from copy import deepcopy
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import zoo

DRAWS = {"render_modes": ["rgb_array"]}


class Saved:
    """Snapshots of the attributes in `saved`, and of the generator."""

    saved = ()

    def snapshot(self):
        state = {name: deepcopy(getattr(self, name)) for name in self.saved}
        return state | {"rng": self.np_random.bit_generator.state}

    def restore(self, snapshot):
        self.np_random.bit_generator.state = snapshot["rng"]
        vars(self).update({name: deepcopy(snapshot[name]) for name in self.saved})
        return self.shown()

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)


class Gate(Saved, gymnasium.Env):
    """Two of four gates are open in each of five steps, and gate k pays k.

    The best return is 5 * 14 / 6 = 11.67, and random play gets 7.5. The observation shows nothing.
    """

    metadata, saved = DRAWS, ("open", "steps")

    def __init__(self, by="method", entries=1, start=0, size=4, stuck=False):
        self.by, self.entries, self.start, self.size, self.stuck = by, entries, start, size, stuck
        self.observation_space = spaces.Box(0, 1, (1,))
        self.action_space = spaces.Discrete(4, start=start)
        if entries > 1:
            self.action_space = spaces.MultiDiscrete([4] * entries)
        if by == "observation":
            masks = spaces.MultiBinary(4 * entries)
            self.observation_space = spaces.Dict(time=self.observation_space, action_mask=masks)
        if by == "method":
            self.action_masks = lambda: self.mask().astype(bool).tolist()

    def mask(self):
        return np.resize(self.open, self.size * self.entries) * (not (self.stuck and self.steps))

    def shown(self):
        time = np.array([self.steps / 5], np.float32)
        return {"time": time, "action_mask": self.mask()} if self.by == "observation" else time

    def _next(self):
        rows = [self.np_random.permutation([1, 1, 0, 0]) for _ in range(self.entries)]
        self.open = np.array(rows, np.int8)
        return {"action_mask": self.mask()} if self.by == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        info = self._next()
        return self.shown(), info

    def step(self, action):
        gates = np.ravel(action) - self.start
        assert self.open[range(self.entries), gates].all(), "an illegal action"
        self.steps += 1
        info = self._next()
        return self.shown(), float(gates.mean()), False, self.steps == 5, info


class GateBatch(zoo.BatchedEnv):
    def __init__(self, num_envs):
        self.gates = [Gate() for _ in range(num_envs)]
        super().__init__(num_envs, (self.gates[0].observation_space, spaces.Discrete(4)), DRAWS)

    def action_masks(self):
        return [gate.action_masks() for gate in self.gates]

    def reset(self, *, seed=None, options=None):
        mask, seeds = self.to_reset(seed, options)
        for index in np.flatnonzero(mask):
            self.gates[index].reset(seed=seeds.get(index))
        return np.array([gate.shown() for gate in self.gates]), {}

    def step(self, actions):
        steps = [gate.step(action)[:4] for gate, action in zip(self.gates, actions, strict=True)]
        last, rewards, terminated, truncated = map(np.array, zip(*steps, strict=True))
        observations, _ = self.reset(options={"reset_mask": truncated})
        return (
            observations,
            rewards,
            terminated,
            truncated,
            self.final_info(truncated, last[truncated]),
        )


class TMaze(Saved, gymnasium.Env):
    """The cue shows only on the first step, and the last step pays 1 for turning that way."""

    metadata, saved = DRAWS, ("cue", "steps")

    def __init__(self, length=20):
        self.length = length
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def shown(self):
        cue = 2 * self.cue - 1 if self.steps == 0 else 0
        return np.array([cue, self.steps == self.length - 1], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.shown(), {}

    def step(self, action):
        self.steps += 1
        if self.steps < self.length:
            return self.shown(), 0.0, False, False, {}
        return (
            self.shown(),
            float(action == self.cue),
            True,
            False,
            {"is_success": action == self.cue},
        )


class NoVelocities(gymnasium.ObservationWrapper):
    """CartPole's position and angle alone."""

    def __init__(self, env):
        super().__init__(env)
        space = env.observation_space
        self.observation_space = spaces.Box(space.low[::2], space.high[::2])

    def observation(self, observation):
        return observation[::2]


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, bonus=10):
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus


class Novelty(gymnasium.Wrapper):
    """Pays for actions that are rare, overall and lately."""

    def __init__(self, env):
        super().__init__(env)
        self.counts, self.recent = Counter(), deque(maxlen=2)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.counts[int(action)] += 1
        reward += 1 / self.counts[int(action)] + (int(action) not in self.recent)
        self.recent.append(int(action))
        return observation, reward, *rest


def bonus(env):
    return Bonus(env)


class Game(Saved):
    metadata: ClassVar = DRAWS | {"name": "game"}
    render_mode = None

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions

    def _seed(self, seed):
        if seed is not None or not hasattr(self, "np_random"):
            self.np_random = np.random.default_rng(seed)


class Nim(Game, AECEnv):
    """Take one to three stones, and win with the last. Taking one, or with `again`, moves again."""

    saved = "stones", "agents", "agent_selection", "rewards", "terminations", "_cumulative_rewards"
    observations, actions = spaces.Discrete(12), spaces.Discrete(3)

    def __init__(self, stones=(5, 6, 7, 9, 10, 11), players=2, again=False, shared=False):
        self.starts, self.again, self.shared = stones, again, shared
        self.possible_agents = [f"player_{index}" for index in range(players)]

    def reset(self, seed=None, options=None):
        self._seed(seed)
        self.stones, self.agents = int(self.np_random.choice(self.starts)), self.possible_agents[:]
        self.agent_selection = self.agents[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations = dict.fromkeys(self.agents, False)
        self.shown()

    def shown(self):
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {name: {"action_mask": np.arange(3) < self.stones} for name in self.agents}

    def observe(self, agent):
        return self.stones

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.stones, "an illegal move"
        self.stones -= int(action) + 1
        if not self.stones:
            self.rewards = {name: 1 if name == mover or self.shared else -1 for name in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        if not (self.again and action == 0):
            self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self._accumulate_rewards()
        return self.shown()


class Crowd(Game, ParallelEnv):
    """Player i stays for i + 1 steps, and gets 1 in each for repeating the digit that it sees.

    With `shared`, all stay for three steps, and each gets the mean reward. With `masks`, the digit
    after the right one is illegal.
    """

    saved = "agents", "digits", "steps"
    observations = actions = spaces.Discrete(3)

    def __init__(self, players=3, shared=False, masks=False):
        self.possible_agents, self.shared, self.masks = list(range(players)), shared, masks

    def reset(self, seed=None, options=None):
        self._seed(seed)
        self.agents, self.steps = self.possible_agents[:], 0
        return self._next(self.agents)

    def _next(self, names):
        self.digits = self.np_random.integers(3, size=len(self.possible_agents))
        masks = {
            name: {"action_mask": np.arange(3) != (self.digits[name] + 1) % 3} for name in names
        }
        return self.shown(names), masks if self.masks else {name: {} for name in names}

    def shown(self, names=None):
        return {name: self.digits[name] for name in names or self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert not self.masks or all(a != (self.digits[n] + 1) % 3 for n, a in actions.items())
        rewards = {name: float(action == self.digits[name]) for name, action in actions.items()}
        if self.shared:
            rewards = dict.fromkeys(rewards, np.mean([*rewards.values()]))
        self.steps += 1
        left = {name: self.steps > (2 if self.shared else name) for name in actions}
        self.agents = [name for name in actions if not left[name]]
        observations, infos = self._next(list(actions))
        return observations, rewards, left, dict.fromkeys(actions, False), infos
