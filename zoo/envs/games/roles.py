"""Works out what kind of game a PettingZoo env is: its roles, and who competes with whom.

Seeded random play gives the evidence, and the settings env.roles and env.cooperative override it.
"""

import random
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from zoo.envs.games.driver import Driver, Position
from zoo.errors import ZooError, suggest, with_place
from zoo.global_rng import seeded_globals
from zoo.protocols.masks import legalized
from zoo.settings.env import SHARED
from zoo.settings.parsing import several

# Random play lasts for this many turns, for more if two players may yet turn out to be rivals, and
# for most if nobody has been paid, or only at the ends of a few games.
TURNS, MORE_TURNS, MOST_TURNS = 1000, 5000, 20_000
FEWEST_GAMES = 8  # from whose returns rivalry is judged
FEWEST_IF_EXACT = 3  # the same, if each game's returns have exactly one sum
SLIGHT = 1 / 4  # a variance that is under this fraction of another

Players = Sequence[int]


@dataclass
class Evidence:
    """What random play showed. The lists of arrays have a column for each player."""

    names: list[str]
    spaces: list[tuple[Space[Any], Space[Any]]]
    takes_turns: bool
    changes_rewards: bool
    masked: set[int] = field(default_factory=set)
    waits: bool = False  # True if a player has gone without a turn in the middle of its episode
    idles: bool = False  # True if one has gone without a turn at all
    rewards: list[NDArray[np.float64]] = field(default_factory=list)  # of each step
    returns: list[NDArray[np.float64]] = field(default_factory=list)  # of each finished game
    wins: list[NDArray[np.float64]] = field(default_factory=list)  # the same, or NaN
    has_terminated: bool = False

    @property
    def are_alike(self) -> bool:
        return all(each == self.spaces[0] for each in self.spaces)

    @property
    def is_pair(self) -> bool:
        return len(self.names) == 2 and self.are_alike

    @property
    def stems(self) -> list[str]:
        """The players' names without their numbers."""
        return [re.sub(r"[\W_]*\d+", "", name).strip("_- ") or "player" for name in self.names]

    @property
    def shares_rewards(self) -> bool | None:
        """None if the rewards show nothing, as a constant cost for each step of an endless game."""
        rewards = np.reshape(self.rewards, (-1, len(self.names)))
        if not np.allclose(rewards, rewards[:, :1]):
            common = rewards.mean(1, keepdims=True)
            return bool((rewards - common).var(0).mean() < SLIGHT * common.var())
        return True if rewards.any() and (self.has_terminated or np.ptp(rewards)) else None

    def rivalry(self, players: Players) -> str | None:
        """Return what shows that these players compete with each other, if anything does."""
        if len(players) < 2:
            return None
        rewards, returns, wins = (
            np.reshape(each, (-1, len(self.names)))[:, players]
            for each in (self.rewards, self.returns, self.wins)
        )
        if ((wins == 1).any(1) & (wins != 1).any(1)).any():
            return "their infos name a winner"
        slight = SLIGHT if len(returns) >= FEWEST_GAMES else 1e-6
        if np.square(rewards.sum(1)).sum() < SLIGHT * np.square(rewards).sum() or (
            len(returns) >= FEWEST_IF_EXACT and returns.sum(1).var() < slight * returns.var(0).sum()
        ):
            return "their returns oppose each other"
        if self.shares_rewards is None and not np.isnan(wins).all() and not (wins == 1).any():
            return "their infos say who wins"
        return None

    @property
    def is_enough(self) -> bool:
        return bool(self.shares_rewards or self.rivalry(range(len(self.names))))

    @property
    def shows_nothing(self) -> bool:
        """True if nobody has been paid, or if rewards differed only at the ends of a few games."""
        if self.is_enough:
            return False
        rewards = np.reshape(self.rewards, (-1, len(self.names)))
        unequal = int(np.count_nonzero(np.ptp(rewards, axis=1)))
        return self.shares_rewards is None or unequal <= len(self.returns) < FEWEST_GAMES


def gather_evidence(driver: Driver, cooperative: bool | None) -> Evidence:
    """Play at random. Two players who are known to be rivals need only their first turns."""
    players = driver.players
    names, spaces = [str(each.name) for each in players], [each.spaces for each in players]
    evidence = Evidence(names, spaces, driver.takes_turns, driver.changes_rewards)
    try:
        with seeded_globals(0):
            _play_at_random(driver, evidence, cooperative)
        driver.reset(seed=random.getrandbits(31))  # or all copies would go on from that seed
    except Exception as error:
        if evidence.rewards and (cooperative is not None or evidence.shares_rewards is not None):
            return evidence  # the real run reports a fault that it meets
        if isinstance(error, ZooError):
            raise
        raise ZooError(f"{driver.name} failed in random play ({with_place(error)}).") from error
    return evidence


def _play_at_random(driver: Driver, evidence: Evidence, cooperative: bool | None) -> None:
    is_decided, is_contest = (
        cooperative is not None,
        cooperative is False and len(driver.players) == 2,
    )
    actions = [deepcopy(space) for _, space in evidence.spaces]
    for index, space in enumerate(actions):
        space.seed(index)
    position, turns, goal = driver.reset(seed=0)[0], 0, TURNS
    _note(evidence, driver, position)
    while turns < goal:
        turns += max(len(position.turns), 1)
        if position.is_over:
            position, _ = driver.reset(seed=turns)
            _note(evidence, driver, position)
            continue
        moves = {}
        for player, _, mask, *_ in position.turns:
            move = actions[player].sample()
            moves[player] = move if mask is None else legalized(actions[player], move, mask)
        before, position = position.returns, driver.step(moves)[0]
        evidence.rewards.append(position.returns - before)
        _note(evidence, driver, position)
        if is_contest and position.moves.all():
            return
        if turns >= goal and len(actions) > 1 and not (is_decided or evidence.is_enough):
            if evidence.shows_nothing:
                goal = min(MOST_TURNS, turns + TURNS)
            elif len(actions) == 2:
                goal = min(MORE_TURNS, turns + TURNS)


def _note(evidence: Evidence, driver: Driver, position: Position) -> None:
    evidence.masked |= {turn.player for turn in position.turns if turn.mask is not None}
    if position.is_over:
        evidence.returns.append(position.returns)
        evidence.wins.append(position.reports[:, 0])
        evidence.has_terminated |= any(end.terminated for end in position.ends)
    elif len(position.turns) < len(driver.players):
        evidence.idles = True
        evidence.waits |= len(position.turns) < sum(each.is_playing for each in driver.players)


@dataclass(frozen=True)
class Role:
    """Players whom one policy plays. Their spaces are those before any stacking of frames."""

    name: str
    players: tuple[int, ...]
    observation_space: Space[Any]
    action_space: Space[Any]
    has_masks: bool
    are_rivals: bool


@dataclass(frozen=True)
class Game:
    evidence: Evidence
    roles: Mapping[str, Role]
    is_cooperative: bool
    """True if all players have one score."""
    is_contest: bool
    """True for two rivals who share a role, so that self-play is possible."""
    reason: str

    def role(self, name: str | None, env_name: str) -> Role:
        """Return the role of that name or of that player, or the first for None."""
        for role in self.roles.values():
            if name in (None, role.name, *self.names_in(role)):
                return role
        advice = suggest(str(name), self.roles, f"It has {', '.join(self.roles)}.")
        raise ZooError(f"{env_name} has no role called '{name}'. {advice}")

    def names_in(self, role: Role) -> list[str]:
        return [self.evidence.names[index] for index in role.players]

    def __str__(self) -> str:
        """Say what zoo takes the game for, and which settings decide."""
        (first, *others), count = self.roles.values(), len(self.evidence.names)
        if others:
            sizes = ", ".join(f"{name} ({len(role.players)})" for name, role in self.roles.items())
            score = "They have one score" if self.is_cooperative else "Each is scored by itself"
            kind = f"a game with a policy for each of the roles {sizes}"
            return f"{kind}. {score}, as {self.reason}. env.roles and env.cooperative decide"
        if self.is_contest:
            kind = "a contest between two players"
        elif first.are_rivals:
            kind = f"a game of {count} rivals, where one is scored against fixed others"
        else:
            kind = f"a team of {count} with one policy"
        return f"{kind}, as {self.reason}. env.cooperative decides"


def game_of(name: str, evidence: Evidence, cooperative: bool | None, roles: Any) -> Game:
    everyone, shares = range(len(evidence.names)), evidence.shares_rewards
    rivalry = evidence.rivalry(everyone)
    if cooperative is not None:
        rivalry = None if cooperative else "the settings say so"
        shares, reason = cooperative, "the settings say so"
    elif _is_unclear(name, evidence, roles):
        raise ZooError(
            f"Random play does not show whether the players of {name} are a team or rivals. Add "
            "--set env.cooperative=true for a team, whose returns are averaged, or else false."
        )
    else:
        reason = rivalry or ("they share their rewards" if shares else "nothing shows a contest")
    is_duel = evidence.is_pair and bool(rivalry)
    groups = _groups(name, evidence, SHARED if is_duel and roles is None else roles)
    if len(groups) > 1 and not (rivalry or shares):
        reason = "their rewards differ"
    found = {}
    for role, players in groups.items():
        are_rivals = bool(rivalry) if len(groups) == 1 else bool(evidence.rivalry(players))
        are_rivals = are_rivals and len(players) > 1 and not cooperative
        has_masks = not evidence.masked.isdisjoint(players)
        found[role] = Role(role, players, *evidence.spaces[players[0]], has_masks, are_rivals)
    is_cooperative = not rivalry and (bool(shares) or len(groups) == 1)
    return Game(evidence, found, is_cooperative, is_duel and len(groups) == 1, reason)


def _is_unclear(name: str, evidence: Evidence, roles: Any) -> bool:
    """Return True if a guess might average the returns of rivals."""
    if len(evidence.names) == 1 or evidence.is_enough:
        return False
    if len(_groups(name, evidence, roles)) > 1:
        return len(evidence.names) == 2 and evidence.shares_rewards is None
    return evidence.shows_nothing or len(_groups(name, evidence, None)) > 1


def _groups(name: str, evidence: Evidence, roles: Any) -> dict[str, tuple[int, ...]]:
    """Return the players of each role. Those whom `roles` leaves out go by name and spaces."""
    names, spaces = evidence.names, evidence.spaces
    stems = dict(zip(names, evidence.stems, strict=True))
    chosen = dict.fromkeys(names, "player") if roles == SHARED else {}
    for role, members in roles.items() if isinstance(roles, Mapping) else ():
        for member in map(str, several(members)):
            if not (matching := [each for each in names if member in (each, stems[each])]):
                raise ZooError(f"{name} has no player '{member}'. {suggest(member, names)}")
            chosen |= dict.fromkeys(matching, str(role))
    groups: dict[str, tuple[int, ...]] = {}
    for index, player in enumerate(names):
        role = chosen.get(player, stems[player])
        if role in groups and spaces[index] != spaces[first := groups[role][0]]:
            if player in chosen:
                raise ZooError(
                    f"One policy has to play the role '{role}' of {name}, and the spaces of its "
                    f"players differ: {names[first]} has {spaces[first]}, and {player} has "
                    f"{spaces[index]}. Change env.roles."
                )
            kin = (i for i, each in enumerate(names) if stems[each] == role and each not in chosen)
            role = names[next(i for i in kin if spaces[i] == spaces[index])]
        groups[role] = *groups.get(role, ()), index
    return groups
