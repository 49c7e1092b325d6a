"""Games whose players have every habit at random, and PettingZoo's own loop to compare with."""

import zlib
from collections import defaultdict
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import zoo
from zoo.spaces import leaves, select


class Habits:
    """Players sit out, join late, leave with a flag or without, and come back.

    Observations and rewards depend on all the actions so far.
    """

    metadata: ClassVar = {"name": "habits", "render_modes": [], "is_parallelizable": True}
    seen, moves = spaces.Box(-1e6, 1e6, (3,)), spaces.Discrete(3)

    def __init__(self, players=3):
        self.possible_agents = [f"p{index}" for index in range(players)]
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def observe(self, agent):
        return np.float32([self.possible_agents.index(agent), self.steps, self.memory])

    def begin(self, seed):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.steps, self.memory, self.length = 0, self.rng.integers(99), self.rng.integers(1, 25)
        self.agents = self.some(self.possible_agents, 0.8) or self.possible_agents[:1]

    def some(self, names, chance):
        return [name for name in names if self.rng.random() < chance]

    def advance(self, actions):
        """Return the rewards, terminations and truncations of those in the game, and newcomers."""
        self.steps += 1
        self.memory = (7 * self.memory + int(sum(actions))) % 101
        rewards = {
            name: float(self.rng.integers(-2, 3) * (self.memory % 3)) for name in self.agents
        }
        is_last = self.steps >= self.length
        ending = self.agents if is_last else self.some(self.agents, 0.1)
        cut = self.some(ending, 0.4)
        terminations = {name: name in ending and name not in cut for name in self.agents}
        absent = [name for name in self.possible_agents if name not in self.agents]
        truncations = {name: name in cut for name in self.agents}
        return rewards, terminations, truncations, [] if is_last else self.some(absent, 0.2)


class Rounds(Habits, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.movers = self.some(self.agents, 0.8) or self.agents[:1]
        return {name: self.observe(name) for name in self.movers}, {n: {} for n in self.movers}

    def step(self, actions):
        assert sorted(actions) == sorted(self.movers)
        rewards, terminations, truncations, new = self.advance(actions.values())
        ended = [name for name in self.agents if terminations[name] or truncations[name]]
        self.agents = self.some([name for name in self.agents if name not in ended], 0.95) + new
        self.movers = self.some(self.agents, 0.8)
        seen = {name: self.observe(name) for name in self.movers + ended}
        return seen, rewards, terminations, truncations, {name: {} for name in seen}


class Turns(Habits, AECEnv):
    """Anyone may move next, so some move twice."""

    def reset(self, seed=None, options=None):
        names, self.agents = self.begin(seed) or self.agents, []
        self.rewards, self._cumulative_rewards = {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        self.join(names)

    def join(self, names):
        for name in names:
            self.agents.append(name)
            self.rewards[name] = self._cumulative_rewards[name] = 0.0
            self.terminations[name], self.truncations[name], self.infos[name] = False, False, {}
        self.agent_selection = self.agents[self.rng.integers(len(self.agents))]

    def has_ended(self, name):
        return self.terminations[name] or self.truncations[name]

    def step(self, action):
        mover = self.agent_selection
        if self.has_ended(mover):
            assert action is None
            self.agents.remove(mover)
            for each in self.terminations, self.truncations, self.rewards, self._cumulative_rewards:
                del each[mover]
            return self.join([]) if self.agents else None
        self._cumulative_rewards[mover] = 0.0
        self.rewards, terminations, truncations, new = self.advance([action])
        for name in (name for name in self.agents if not self.has_ended(name)):
            self.terminations[name], self.truncations[name] = terminations[name], truncations[name]
        self._accumulate_rewards()
        return self.join(new)


def choice(observation, space, info=None):
    """Return a legal action that depends on the observation alone."""
    parts = observation.values() if isinstance(observation, dict) else [observation]
    number = sum(zlib.crc32(np.asarray(part, np.float32).tobytes()) for part in parts)
    if isinstance(space, spaces.Box):
        drawn = np.random.default_rng(number).uniform(space.low, space.high)
        return drawn.astype(space.dtype)
    mask = observation.get("action_mask") if isinstance(observation, dict) else None
    legal = np.arange(space.n) if mask is None or not mask.any() else np.flatnonzero(mask)
    return legal[number % len(legal)]


class Chooser(zoo.Policy):
    takes_masks = True

    def act(self, observations, deterministic):
        count = len(next(leaves(self.observation_space, observations))[1])
        return np.array([choice(select(observations, i), self.action_space) for i in range(count)])


def reference(game, seed):
    """Play a game by PettingZoo's loop. Return each player's return, and its transitions.

    A transition is (observation, reward, next observation, terminated, truncated).
    """
    returns, unpaid = defaultdict(float), defaultdict(float)
    last_seen, transitions = {}, defaultdict(list)

    def pay(name, reward):
        returns[name] += float(reward)
        unpaid[name] += float(reward)

    def arrive(name, seen, terminated, truncated):
        if name in last_seen:
            step = last_seen.pop(name), unpaid.pop(name, 0), seen, bool(terminated), bool(truncated)
            transitions[name].append(step)
        if terminated or truncated:
            unpaid.pop(name, None)
            return None
        last_seen[name] = seen
        return choice(seen, game.action_space(name))

    result = game.reset(seed=seed)
    if isinstance(game, AECEnv):
        for name in game.agent_iter():
            seen, reward, terminated, truncated, _ = game.last()
            pay(name, reward)
            game.step(arrive(name, _copied(seen), terminated, truncated))
    else:
        actions = {
            name: arrive(name, _copied(seen), False, False) for name, seen in result[0].items()
        }
        while game.agents:
            seen, rewards, terminations, truncations, _ = game.step(actions)
            for name, reward in rewards.items():
                pay(name, reward)
            flags = {name: (terminations.get(name), truncations.get(name)) for name in seen}
            arrivals = (name for name in seen if any(flags[name]) or name in game.agents)
            actions = {name: arrive(name, _copied(seen[name]), *flags[name]) for name in arrivals}
            actions = {name: action for name, action in actions.items() if action is not None}
    for name, seen in list(last_seen.items()):  # those who dropped out with no flag
        arrive(name, seen, True, False)
    return returns, transitions


def _copied(seen):
    return (
        {key: np.copy(part) for key, part in seen.items()} if type(seen) is dict else np.copy(seen)
    )
