"""The one driver of games, held to PettingZoo's own loop."""

from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo.classic import rps_v2
from pettingzoo.utils import conversions, wrappers

import tasks
import zoo
from random_games import Chooser, Rounds, Turns, reference
from runs import mean, quick, resumes_exactly
from zoo import rl
from zoo.envs.config import EnvConfig
from zoo.envs.wrappers.monitor import Monitor
from zoo.nn import Inputs
from zoo.policies.opponents import with_opponent
from zoo.policies.roles import Roles
from zoo.spaces import select
from zoo_actor_critic import A2C

each_api = pytest.mark.parametrize("api", [Rounds, Turns])
CHOOSER = Chooser(Rounds.seen, Rounds.moves)


def first_game(batch, seed):
    """Return the return of a batch's first game, and each row's transitions in it."""
    policy = Chooser(batch.single_observation_space, batch.single_action_space)
    observations, info = batch.reset(seed=seed)
    rows, last_seen = range(batch.num_envs), {}
    transitions = [[] for _ in rows]
    while True:
        last_seen |= {r: select(observations, r) for r in rows if info.get("active", [1])[r]}
        observations, rewards, *flags, info = batch.step(policy.act(observations, True))
        for row in list(last_seen):
            ending = [bool(each[row]) for each in flags]
            if any(ending) or info.get("active", [1])[row]:
                seen = info["final_obs"][row] if any(ending) else select(observations, row)
                transitions[row].append((last_seen.pop(row), rewards[row], seen, *ending))
        if info.get("game_over", flags[0] | flags[1])[0]:
            return info["final_info"]["raw_return"][0], transitions


def as_one_episode(transitions):
    """Join the episodes of a lone player, who goes on where it comes back."""
    following = [seen for seen, *_ in transitions[1:]]
    joined = [(*step[:2], seen, False, False) for step, seen in zip(transitions, following)]  # noqa: B905
    return joined + transitions[-1:]


def assert_equal(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours[1] == pytest.approx(theirs[1], abs=1e-5)
        np.testing.assert_equal([ours[0], *ours[2:]], [theirs[0], *theirs[2:]])


@each_api
@pytest.mark.parametrize("players", [2, 3, 4, 5])
def test_a_team_has_the_transitions_and_returns_of_the_reference_loop(api, players):
    with closing(zoo.make_vec(api, 1, players=players, cooperative=True)) as batch:
        for seed in range(150):
            returns, expected = reference(api(players), seed)
            score, transitions = first_game(batch, seed)
            if not expected:  # nobody had a turn
                continue
            for name, own in zip(api(players).possible_agents, transitions, strict=True):
                assert_equal(own, expected[name])
            total = sum(returns.values())  # which is over those who took part
            assert any(score * count == pytest.approx(total) for count in range(1, players + 1))


@each_api
@pytest.mark.parametrize("players", [1, 2, 3, 5])
def test_a_lone_player_has_those_of_its_seat_while_others_play_on(api, players):
    others = {"opponent": CHOOSER, "cooperative": False} if players > 1 else {}
    with closing(zoo.make_vec(api, 1, players=players, **others)) as batch:
        for seed in range(150):
            seat = 0 if (api, players) == (Rounds, 2) else seed % players
            returns, expected = reference(api(players), seed)
            score, [transitions] = first_game(batch, seed)
            assert score == pytest.approx(returns[f"p{seat}"])
            if expected[f"p{seat}"]:
                assert_equal(transitions, as_one_episode(expected[f"p{seat}"]))


def all_transitions(api, seed, games=12):
    """Return each player's transitions in the games that follow one seeded reset."""
    game, found = api(3), [[], [], []]
    for number in range(games):
        _, transitions = reference(game, None if number else seed)
        for own, name in zip(found, game.possible_agents, strict=True):
            own += transitions[name]
    return found


def setup_on(api, seed):
    env = Monitor(zoo.make_vec(api, 1, cooperative=True), seed)
    return zoo.Setup(env, np.random.default_rng(0), "cpu"), Inputs(Rounds.seen)


@each_api
def test_a_rollout_has_each_players_transitions_in_order(api):
    setup, inputs = setup_on(api, 1)
    collector, found = (
        rl.RolloutCollector(setup, inputs, rl.Categorical(Rounds.moves)),
        [[], [], []],
    )

    def actor(parts):
        return 1e9 * torch.eye(3)[CHOOSER.act(parts["vector"].numpy(), True)]

    def critic(parts):
        return parts["vector"] @ torch.tensor([0.0, 1000, 1])

    for _ in range(5):
        rollout = collector.collect(actor, 4)
        rollout = rollout.with_values(critic(rollout.observations), critic)
        seen, active = (rollout.as_array(rollout.observations[k]) for k in ("vector", "active"))
        assert active.sum(0).max() == 4
        for t, row in np.argwhere(active):
            step = rollout.rewards[t, row], rollout.next_values[t, row], rollout.ended[t, row]
            found[row].append((seen[t, row].tolist(), *step))
    for ours, theirs in zip(found, all_transitions(api, 1), strict=True):
        assert ours == [
            (seen.tolist(), reward, 0 if over else 1000 * after[1] + after[2], over or cut)
            for seen, reward, after, over, cut in theirs[: len(ours)]
        ]


@each_api
@pytest.mark.parametrize("n_steps", [1, 3])
def test_replay_gets_n_step_transitions_over_a_players_own_turns(api, n_steps):
    setup, inputs = setup_on(api, 1)
    collector, found = rl.TransitionCollector(setup, inputs, np.ravel, 0.5, n_steps), [[], [], []]
    for _ in range(60):
        rows = collector.collect(lambda parts: CHOOSER.act(parts["vector"].numpy(), True)[:, None])
        columns = (rows.get(k, []) for k in ("vector", "rewards", "discounts", "next vector"))
        for seen, *rest in zip(*columns, strict=True):
            found[int(seen[0])].append([each.tolist() for each in (seen, *rest)])
    for ours, theirs in zip(found, all_transitions(api, 1, 30), strict=True):
        assert len(ours) > 5
        for index, transition in enumerate(ours):
            reward, discount = 0, 1
            for _, earned, after, over, cut in theirs[index : index + n_steps]:  # noqa: B007
                reward, discount = reward + discount * earned, 0 if over else discount / 2
                if over or cut:
                    break
            assert transition == [theirs[index][0].tolist(), reward, discount, after.tolist()]


@each_api
def test_a_dataset_has_each_players_episodes(api):
    data = zoo.rollouts(api, CHOOSER, episodes=30, settings={"env.cooperative": True})
    seen, following = data.observed(data.rows), data.observed(data.rows + 1)
    assert (seen[:, 0] == following[:, 0]).all()
    assert (following[:, 1] >= seen[:, 1]).all()
    assert data.actions.tolist() == CHOOSER.act(seen, True).tolist()


@pytest.mark.slow
@each_api
@pytest.mark.parametrize(
    ("agent", "more"),
    [
        ("ppo", {"agent.recurrent": "gru", "env.frame_stack": 2}),
        ("sil", {"run.workers": True}),
        ("dqn", {"agent.learning_starts": 20, "agent.batch_size": 8}),
    ],
)
def test_players_who_wait_resume_exactly(stop_at, api, agent, more):
    settings = {"env.cooperative": True, "agent.n_steps": 3, "agent.hidden": [8]} | more
    assert resumes_exactly(stop_at, agent, api, 400, settings)


class StepsItself(A2C):
    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        setup.env.joins_turns = False  # as for an agent that uses no collector of zoo.rl


def test_an_agent_that_cannot_wait_for_its_turn_is_refused_before_anything_is_written():
    with pytest.raises(zoo.ZooError, match="its players wait for their turns"):
        quick(StepsItself, Turns, 8, "run", settings={"env.cooperative": True})
    assert not Path("run").exists()


GAMES = {
    "pettingzoo.classic.connect_four_v3": {},
    "pettingzoo.classic.tictactoe_v3": {},
    "pettingzoo.classic.rps_v2": {},
    "pettingzoo.classic.go_v6": {"board_size": 5},
    "pettingzoo.classic.chess_v6": {},
    "pettingzoo.classic.leduc_holdem_v4": {},
    "pettingzoo.classic.texas_holdem_v4": {"num_players": 3},
    "pettingzoo.classic.texas_holdem_no_limit_v6": {"num_players": 3},
    "pettingzoo.butterfly.cooperative_pong_v6": {"max_cycles": 6},
    "pettingzoo.butterfly.knights_archers_zombies_v11": {"max_cycles": 40},
    "pettingzoo.butterfly.pistonball_v6": {"n_pistons": 4, "max_cycles": 4},
    "pettingzoo.sisl.multiwalker_v10": {"max_cycles": 60, "terminate_on_fall": False},
    "pettingzoo.sisl.pursuit_v6": {"max_cycles": 5},
}
MPE = [
    *("simple_v3", "simple_adversary_v3", "simple_crypto_v3", "simple_formation_v2"),
    *("simple_line_v2", "simple_push_v3", "simple_reference_v3", "simple_speaker_listener_v4"),
    *("simple_spread_v4", "simple_tag_v4", "simple_world_comm_v3", "collect_treasure_v1"),
]
GAMES |= {f"mpe2.{name}": {"max_cycles": 4} for name in MPE}


@pytest.fixture
def _little_random_play(monkeypatch):
    monkeypatch.setattr("zoo.envs.games.roles.TURNS", 30)


def assert_plays_as_the_reference(build, **settings):
    env = EnvConfig.of(build, settings | {"cooperative": True}).resolve().describe()
    policies = {
        name: Chooser(role.observation_space, role.action_space)
        for name, role in env.game.roles.items()
    }
    game = build()
    for spec in env.wrappers:
        game = spec.apply(game, "")
    _, expected = reference(game, 3)
    for role, names in env.players.items():
        seated = with_opponent(env.for_role(role), Roles(policies, env.players))
        with closing(seated.make_vec(1)) as batch:
            score, transitions = first_game(batch, 3)
        for name, own in zip(names, transitions, strict=True):
            assert_equal(own, expected[name])
    return score


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("_little_random_play")
@pytest.mark.parametrize("name", GAMES)
def test_published_games_play_as_the_reference_loop_does(name):
    module = pytest.importorskip(name)
    for form in {"env", "parallel_env"} & {*dir(module)}:
        assert_plays_as_the_reference(lambda form=form: getattr(module, form)(**GAMES[name]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("_little_random_play")
@pytest.mark.parametrize("form", ["env", "parallel_env"])
@pytest.mark.parametrize(
    "wrappers",
    [
        ["supersuit:pad_observations_v0", "supersuit:pad_action_space_v0"],
        ["supersuit:flatten_v0", {"name": "supersuit:frame_stack_v1", "stack_size": 2}],
        [{"name": "supersuit:delay_observations_v0", "delay": 1}],
        [{"name": "supersuit:clip_reward_v0", "lower_bound": -0.01, "upper_bound": 0.01}],
    ],
)
def test_supersuits_wrappers_change_the_transitions_and_not_the_return(form, wrappers):
    pytest.importorskip("supersuit")
    build = partial(getattr(import_module("mpe2.simple_adversary_v3"), form), max_cycles=5)
    score = assert_plays_as_the_reference(lambda: build(), wrappers=wrappers)
    if "clip" in str(wrappers):
        assert score == pytest.approx(np.mean([*reference(build(), 3)[0].values()]))
    assert abs(score) > 0.1


@pytest.mark.parametrize("wrappers", [[], ["pettingzoo.utils.conversions:parallel_to_aec"]])
def test_a_game_that_was_converted_keeps_its_returns(wrappers):
    def converted():
        return conversions.aec_to_parallel(conversions.parallel_to_aec(tasks.Crowd(shared=True)))

    echo = Chooser(tasks.Crowd.observations, tasks.Crowd.actions)
    echo.act = lambda observations, deterministic: observations
    assert mean(zoo.evaluate(converted, echo, settings={"env.wrappers": wrappers})) == 3


def test_a_game_of_several_episodes_is_over_when_agents_is_empty():
    env = zoo.make(lambda: wrappers.MultiEpisodeEnv(rps_v2.env(max_cycles=3), 4))
    env.reset(seed=0)
    assert [any(env.step(0)[2:4]) for _ in range(12)] == [False] * 11 + [True]


class Counts(Rounds):
    """Player i observes 100 * (i + 1) plus the step. Action 2 pays 0.5 and ends its game."""

    seen = spaces.Box(0, 999, (1,))

    def reset(self, seed=None, options=None):
        self.steps, self.agents, self.played = 0, ["p0", "p1"], []
        return self.shown(self.agents), {}

    def shown(self, names):
        return {name: np.float32([100 * int(name[1]) + 100 + self.steps]) for name in names}

    def step(self, actions):
        self.steps, self.played = self.steps + 1, [*self.played, actions]
        left = {name: action == 2 for name, action in actions.items()}
        cut = {name: self.steps == 9 and not left[name] for name in actions}
        self.agents = [name for name in actions if not (left[name] or cut[name])]
        return self.shown(actions), {n: 0.5 if left[n] else 0.1 for n in actions}, left, cut, {}


def contest(*wrappers):
    ones = Chooser(Counts.seen, Counts.moves)
    ones.act = lambda observations, deterministic: np.ones(len(observations), int)
    return zoo.make(Counts, players=2, cooperative=False, opponent=ones, wrappers=list(wrappers))


def test_each_player_has_its_own_wrappers_which_start_anew_with_each_game():
    env = contest({"name": "DelayObservation", "delay": 1})
    for _ in range(2):
        assert [env.reset()[0], env.step(0)[0], env.step(0)[0]] == [0, 100, 101]
    env = contest({"name": "StickyAction", "repeat_action_probability": 0.9})
    env.reset(seed=0)
    for _ in range(5):
        env.step(0)
    assert env.unwrapped.game.played == [{"p0": 0, "p1": 1}] * 5
    with pytest.raises(zoo.ZooError, match="normalize_observations"):
        contest("NormalizeObservation")


def test_a_learner_who_leaves_a_contest_terminates_there_and_the_game_is_played_out():
    env = contest()
    env.reset()
    _, reward, terminated, _, info = env.step(2)
    assert (reward, terminated, info["loss"], len(env.unwrapped.game.played)) == (
        0.5,
        True,
        True,
        9,
    )


def test_a_game_with_no_possible_agents_is_refused_by_that_name():
    class Nameless(Rounds):
        def __init__(self):
            pass

    with pytest.raises(zoo.ZooError, match="possible_agents"):
        zoo.make(Nameless)


class Coins(tasks.Nim):
    """Three players in turn name a coin, which changes after each move. Each has four turns."""

    metadata = tasks.Nim.metadata | {"is_parallelizable": True}
    observations = actions = spaces.Discrete(2)

    def __init__(self):
        super().__init__(stones=[12], players=3)

    def shown(self):
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos, self.coin = {name: {} for name in self.agents}, self.np_random.integers(2)

    def observe(self, agent):
        return self.coin

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.stones, self._cumulative_rewards[mover] = self.stones - 1, float(action == self.coin)
        self.terminations = dict.fromkeys(self.agents, not self.stones)
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % 3]
        return self.shown()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "more"),
    [("ppo", {}), ("a2c", {}), ("dqn", {"agent.learning_starts": 100, "agent.n_steps": 2})],
)
def test_a_team_that_takes_turns_is_learned_turn_by_turn(agent, more):
    settings = {"agent.n_steps": 8, "agent.learning_rate": 0.01, "agent.hidden": [16]} | more
    assert mean(quick(agent, Coins, 2500, settings=settings)["score"]) == 4
