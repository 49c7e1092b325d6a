"""A dataset's returns, and the estimates from it, are of the quantity that `zoo eval` reports."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from minari.data_collector import EpisodeBuffer
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

import zoo
import zoo_offline
from zoo.envs.config import EnvConfig
from zoo.policies.opponents import describe
from zoo.show.game import Game

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ope = partial(zoo_offline.ope, gamma=1, steps=1, progress=False)
fit = partial(zoo_offline.candidates, agents="bc", heads="epsilon:1", steps=1, progress=False)


@pytest.fixture(autouse=True)
def _own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


class Stairs(gymnasium.Env):
    """Pays 1, 2, 3 and 4. It may keep a score of ten times that, and tell it `always` or `last`."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def __init__(self, tells=""):
        self.tells = tells

    def reset(self, *, seed=None, options=None):
        self.stair = 0
        return 0, {}

    def step(self, action):
        self.stair += 1
        tells = self.tells == "always" or (self.tells == "last" and self.stair == 4)
        info = {"raw_return": 10.0 * sum(range(self.stair + 1))} if tells else {}
        return self.stair, float(self.stair), self.stair == 4, False, info


class Halved(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class Wages(ParallelEnv):
    """In step t of 3, player number n earns n times t."""

    metadata = {"name": "wages", "render_modes": []}  # noqa: RUF012
    possible_agents, render_mode = (1, 2), None

    def observation_space(self, agent):
        return Stairs.observation_space

    def action_space(self, agent):
        return Stairs.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.now = [1, 2], 0
        return {1: 0, 2: 0}, {1: {}, 2: {}}

    def step(self, actions):
        self.now += 1
        self.agents = [1, 2] if self.now < 3 else []
        each = partial(dict.fromkeys, (1, 2))
        rewards = {1: self.now, 2: 2 * self.now}
        return each(self.now), rewards, each(self.now == 3), each(False), {1: {}, 2: {}}


def mean_return(env, **options):
    return zoo.evaluate(env, "random", **options)["metrics"]["return"]["mean"]


@pytest.mark.parametrize("wrapped", [[], [Halved]])
@pytest.mark.parametrize(("tells", "raw"), [("always", [10, 20, 30, 40]), ("last", [0, 0, 0, 100])])
def test_an_envs_own_score_is_earned_in_the_steps_that_tell_it(tells, raw, wrapped):
    settings = {"env.tells": tells, "env.wrappers": wrapped}
    data = zoo.rollouts(Stairs, "random", episodes=20, settings=settings)
    assert data.raw_rewards.tolist() == raw * 20
    assert data.rewards.sum() == 20 * (5 if wrapped else 10)


@pytest.mark.parametrize(
    ("game", "cooperative", "raw"),
    [
        (Wages, True, [1, 2, 3, 2, 4, 6]),
        (Wages, False, [1, 2, 3]),
        (lambda: parallel_to_aec(Wages()), False, None),
    ],
)
def test_each_player_of_a_game_has_its_own_raw_rewards(game, cooperative, raw):
    options = {"episodes": 4, "settings": {"env.cooperative": cooperative, "env.wrappers": Halved}}
    data = zoo.rollouts(game, "random", **options)
    assert raw is None or data.raw_rewards.tolist() == raw * 4
    assert data.raw_rewards.tolist() == (2 * data.rewards).tolist()
    assert data.raw_rewards.sum() / len(data.lengths) == mean_return(game, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("atari/space_invaders", {}),
        ("atari/space_invaders", {"env.wrappers": Halved}),
        ("soccer", {"env.opponent": "presser", "env.closeness_reward": 0.1}),
    ],
)
def test_clipped_and_shaped_games_add_up_to_their_scores(env, settings):
    options = {"episodes": 2, "settings": settings}
    data = zoo.rollouts(env, "random", **options)
    assert data.raw_rewards.sum() / 2 == mean_return(env, **options) != data.rewards.sum() / 2


def test_the_window_shows_a_teams_raw_score_as_it_grows():
    class Drawn(Wages):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    env = describe(EnvConfig.of(Drawn, {"cooperative": True, "wrappers": Halved}))
    game = Game(env, zoo.load("random", Stairs), False, 0)
    game.advance()
    game.advance()
    assert game.score == (1 + 2 + 2 + 4) / 2


def test_a_tournament_tells_two_policies_of_one_kind_apart():
    players = [zoo.load("random", Stairs) for _ in range(2)]
    result = zoo.tournament(Wages, players, episodes=2, settings={"env.cooperative": False})
    assert sorted(player["name"][-3:] for player in result["players"]) == ["(1)", "(2)"]


def test_ope_estimates_and_plays_the_raw_return_and_minari_reads_both():
    settings = {"env.tells": "always", "env.wrappers": Halved}
    zoo_offline.collect(Stairs, "random", episodes=60, settings=settings, out="store")
    episode = minari.load_dataset("random-v0")[0]
    assert episode.rewards.tolist() == [0.5, 1, 1.5, 2]
    assert episode.infos["raw_reward"].tolist() == [0, 10, 20, 30, 40]
    fit("store", out="c")
    result = ope("store", "c", gamma=0.5, truth=True, env=Stairs, episodes=2, imports=Halved)
    [row] = result["candidates"]
    found = [result["logged"], row["truth"], row["estimates"]["PDIS"], row["estimates"]["SNTIS"]]
    assert [each["value"] for each in found] == pytest.approx([10 + 20 / 2 + 30 / 4 + 40 / 8] * 4)


def as_release_0_2_wrote_it(folder):
    with h5py.File(f"{folder}/main_data.hdf5", "a") as file:
        for episode in file.values():
            del episode["infos/raw_reward"]
    metadata = json.loads(Path(folder, "metadata.json").read_text())
    del metadata["zoo"]["cut"], metadata["zoo"]["env_checksums"]
    Path(folder, "metadata.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    ("env", "wrapper", "is_known"),
    [
        ("CartPole-v1", "FlattenObservation", True),
        ("snake", [], True),
        ("CartPole-v1", {"name": "ClipReward", "max_reward": 0.5}, False),
        ("CartPole-v1", Halved, False),
        (Stairs, [], False),
    ],
)
def test_older_data_is_estimated_only_if_nothing_can_have_changed_rewards(env, wrapper, is_known):
    settings = {"env.wrappers": wrapper}
    zoo_offline.collect(env, "random", episodes=5, max_steps=4, settings=settings, out="d")
    as_release_0_2_wrote_it("d/random-v0/data")
    fit("d", out="c")
    if not is_known:
        with pytest.raises(zoo.ZooError, match=r"no raw rewards.*--assume raw-rewards"):
            ope("d", "c")
    assert ope("d", "c", assume=[] if is_known else "raw-rewards")["episodes"] == 1


def foreign(env, lengths, name="theirs-v0", **infos):
    """Have Minari write truncated episodes that pay 1 in each step."""
    episodes = [
        EpisodeBuffer(
            observations=np.zeros((n + 1, 4), np.float32),
            actions=np.zeros(n, int),
            rewards=[1.0] * n,
            terminations=[False] * n,
            truncations=[False] * (n - 1) + [True],
            infos={key: column[: n + 1] for key, column in infos.items()},
        )
        for n in lengths
    ]
    minari.create_dataset_from_buffers(name, episodes, env)
    return name


@pytest.fixture
def pole_candidates():
    fit(zoo.rollouts("CartPole-v1", "random", episodes=2), out="c")


def test_another_tools_data_needs_its_scores_if_a_wrapper_changed_its_rewards(pole_candidates):
    env = wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 1)
    with pytest.raises(zoo.ZooError, match="no raw rewards"):
        ope(foreign(env, [2, 2]), "c")
    scored = foreign(env, [2, 2], "scored-v0", raw_return=np.array([0.0, 3, 8]))
    assert zoo.Dataset.read(scored)[0].raw_rewards.tolist() == [3, 5, 3, 5]
    assert ope(scored, "c")["logged"]["value"] == 8


def test_the_user_says_who_truncated_another_tools_episodes(pole_candidates, command):
    data = foreign(gymnasium.make("CartPole-v1"), [1, 3, 1])
    words = "ope", data, "--candidates=c", "--steps=1"
    assert "--assume ended" in command(*words, code=2)
    assert command(*words, "--assume=ended", "--json")["warnings"] == []
    assert "2 episodes were cut" in command(*words, "--assume=cut")
    assert "not both" in command(*words, "--assume=cut", "--assume=ended", code=2)
    assert "It takes: same-env" in command(*words, "--assume=all", code=2)
    stopped = foreign(gymnasium.make("CartPole-v1"), [3, 3, 1], "stopped-v0")
    assert "1 episodes were cut" in ope(stopped, "c")["warnings"][0]


class Trapdoor(Stairs):
    def step(self, action):
        return *super().step(action)[:3], action == 0, {}


def test_episodes_in_memory_record_whether_zoo_or_the_env_stopped_them():
    data = zoo.rollouts(Trapdoor, "random", episodes=200, seed=1)
    assert not data.cut.any()
    fit(zoo.rollouts(Trapdoor, "random", episodes=2), out="c")
    result = ope(data, "c")
    assert result["candidates"][0]["estimates"]["PDIS"]["value"] == pytest.approx(
        result["logged"]["value"]
    )
    assert zoo.rollouts(Stairs, "random", episodes=2, max_steps=3).cut.tolist() == [True, True]


def priced(price):
    return lambda: wrappers.TransformReward(Stairs(), lambda reward: price * reward)


def test_datasets_are_pooled_only_if_they_are_known_to_be_of_one_env():
    play = partial(zoo.rollouts, weights="random", episodes=5)
    cheap, again, dear = play(priced(1)), play(priced(1), seed=1), play(priced(2), seed=2)
    assert len(zoo.Dataset.join([cheap, again]).lengths) == 10
    fit(cheap, out="c")
    older = [replace(each, env_checksums={}) for each in (again, dear)]
    nameless = [replace(each, env="unknown") for each in older]
    for pair, cause in (([again, dear], "different code"), (older, "record"), (nameless, "name")):
        for pool in (zoo.Dataset.join, partial(ope, candidates="c")):
            with pytest.raises(zoo.ZooError, match=cause):
                pool(pair)
        assert ope(pair, "c", assume="same-env")["logged"]["value"] == 15


def test_datasets_against_two_opponents_of_one_name_are_not_pooled():
    class Always(zoo.Policy):
        def act(self, observations, deterministic):
            return np.full(len(observations), self.config["action"])

    def against(action):
        opponent = Always(Stairs.observation_space, Stairs.action_space, action=action)
        settings = {"env.cooperative": False}
        return zoo.rollouts(Wages, "random", episodes=1, opponent=opponent, settings=settings)

    assert len(zoo.Dataset.join([against(0), against(0)]).lengths) == 2
    with pytest.raises(zoo.ZooError, match="different opponent"):
        zoo.Dataset.join([against(0), against(1)])


def test_the_truth_is_not_played_on_an_env_that_was_edited_since(monkeypatch):
    zoo_offline.collect(Stairs, "random", episodes=5, out="d")
    fit("d", out="c")
    truth = partial(ope, "d", "c", truth=True, episodes=2, imports=Stairs)
    assert truth()["candidates"][0]["truth"]["value"] == 10
    monkeypatch.setattr(Stairs, "step", lambda self, action: (0, 7.0, True, False, {}))
    with pytest.raises(zoo.ZooError, match="different code"):
        truth()
    assert truth(env=Stairs)["candidates"][0]["truth"]["value"] == 7


def test_ope_by_default_estimates_the_undiscounted_return(command):
    zoo_offline.collect(Stairs, "random", episodes=10, out="d")
    fit("d", out="c")
    from_python = zoo_offline.ope("d", "c", steps=1, progress=False)
    for result in from_python, command("ope", "d", "--candidates=c", "--steps=1", "--json"):
        assert result["candidates"][0]["estimates"]["PDIS"]["value"] == pytest.approx(1 + 2 + 3 + 4)


def test_ope_takes_a_teams_data_only_if_its_players_are_said_to_be_independent():
    settings = {"env.cooperative": True}
    zoo_offline.collect(Wages, "random", episodes=10, settings=settings, out="d")
    fit("d", out="c", holdout=0)
    fresh = zoo.rollouts(Wages, "random", episodes=10, seed=1, settings=settings)
    for data in "d", fresh:
        with pytest.raises(zoo.ZooError, match=r"of a team.*--assume independent-players"):
            ope(data, "c")
    [row] = ope(fresh, "c", assume="independent-players")["candidates"]
    assert row["estimates"]["PDIS"]["value"] == pytest.approx((6 + 12) / 2)
