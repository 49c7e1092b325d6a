"""Turn-based games for two players. `tasks.Nim` raises on an illegal move."""

import numpy as np
import pygame
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper

import tasks
import zoo
import zoo.testing
from runs import mean, quick, resumes_exactly
from zoo.show.move_picker import MovePicker

NIM = "tasks:Nim"
TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"
SMALL = {"agent.n_steps": 4, "agent.hidden": [8]}


class Takes(zoo.Policy):
    """Takes a fixed number of stones, or with 0 plays perfectly."""

    def __init__(self, count):
        super().__init__(tasks.Nim.observations, tasks.Nim.actions)
        self.count = count

    def act(self, observations, deterministic):
        return (
            np.maximum(np.minimum(observations, self.count) if self.count else observations % 4, 1)
            - 1
        )


def steps(env, seed, actions):
    return [env.reset(seed=seed)[0], *(env.step(action)[:3] for action in actions)]


def test_a_step_runs_to_the_next_turn_and_holds_the_opponents_winning_move():
    env = zoo.make(NIM, stones=[7], opponent=Takes(3))
    assert steps(env, 0, [0, 2]) == [7, (3, 0, False), (0, 1, True)]
    assert steps(env, 1, [0]) == [4, (0, -1, True)]
    assert [env.reset()[0] for _ in range(3)] == [7, 4, 7]


def test_a_player_may_move_twice_in_a_row():
    env = zoo.make(NIM, stones=[7], again=True, opponent=Takes(1))
    assert steps(env, 0, [0, 1]) == [7, (6, 0, False), (0, -1, True)]


def test_a_game_that_ends_before_the_learner_moves_still_counts():
    settings = {"env.stones": [3], "env.cooperative": False}
    result = zoo.evaluate(NIM, Takes(3), opponent=Takes(3), episodes=64, settings=settings)
    assert [mean(result, name) for name in ("return", "win", "loss")] == [0, 0.5, 0.5]


@pytest.mark.parametrize("workers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_batch_plays_the_games_that_single_envs_do(workers):
    settings = {"opponent": Takes(0), "again": True, "stones": [2, 5, 9, 11]}
    batch = zoo.make_vec(NIM, 3, workers=workers, **settings)
    singles = [zoo.make(NIM, **settings) for _ in range(3)]
    observations, info = batch.reset(seed=4)
    assert observations.tolist() == [env.reset(seed=4 + i)[0] for i, env in enumerate(singles)]
    rng = np.random.default_rng(0)
    for _ in range(60):
        actions = (rng.random((3, 3)) * info["action_mask"]).argmax(1)
        observations, rewards, terminated, _, info = batch.step(actions)
        for index, env in enumerate(singles):
            observation, reward, ended, _, last = env.step(actions[index])
            assert (rewards[index], terminated[index]) == (reward, ended)
            if ended:
                assert info["final_obs"][index] == observation
                assert info["final_info"]["win"][index] == last["win"]
                observation, last = env.reset()
            assert observations[index] == observation
            assert info["action_mask"][index].tolist() == last["action_mask"].tolist()
    batch.close()


@pytest.mark.parametrize("episodes", [2, 20, 100])
def test_evaluations_and_tournaments_alternate_seats(episodes):
    settings = {"env.stones": [7]}  # the first player wins with perfect play
    result = zoo.evaluate(NIM, Takes(0), opponent=Takes(0), episodes=episodes, settings=settings)
    assert mean(result, "win") == 0.5
    table = zoo.tournament(NIM, [Takes(0), Takes(0)], episodes=episodes, settings=settings)
    assert table["wins"] == [[0, episodes // 2], [episodes // 2, 0]]


@pytest.mark.slow
def test_two_networks_do_not_repeat_one_game():
    settings = {"run.envs": 2, "run.evaluations": 0, "agent.learning_rate": 1e-9}
    run = zoo.train("a2c", TIC_TAC_TOE, steps=1, settings=settings, progress=False)["run"]
    assert zoo.load(run).deterministic
    assert 0 < mean(zoo.evaluate(TIC_TAC_TOE, run, opponent=run), "draw") < 0.5
    assert 0 < zoo.tournament(TIC_TAC_TOE, [run, run])["draws"][0][1] < 100


def test_the_time_limit_counts_the_learners_moves():
    settings = {"env.stones": [11], "env.time_limit": 2}
    result = zoo.evaluate(NIM, Takes(1), opponent=Takes(1), episodes=4, settings=settings)
    assert (mean(result, "steps"), mean(result, "draw")) == (2, 1)


@pytest.mark.slow
def test_random_players_make_only_legal_moves_in_tic_tac_toe():
    result = zoo.evaluate(TIC_TAC_TOE, "random", episodes=600)
    # Of random games the first player wins 58.5% and the second 28.8%, and 12.7% are drawn.
    assert mean(result, "draw") == pytest.approx(0.127, abs=0.04)
    assert mean(result, "win") == pytest.approx(0.4365, abs=0.06)


def test_an_opponents_illegal_move_is_an_error_and_not_a_win():
    class Careless(Takes):
        def act(self, observations, deterministic):
            return np.full(len(observations), 2)

    with pytest.raises(zoo.ZooError, match="Careless made an illegal move"):
        zoo.evaluate(NIM, "random", opponent=Careless(0))


@pytest.mark.slow
def test_self_play_learns_nim_with_no_options():
    run = zoo.train("ppo", NIM, steps="60k", progress=False)["run"]
    assert mean(zoo.evaluate(NIM, run, opponent=Takes(0)), "win") == 0.5  # all that can be won


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "more"),
    [
        ("ppo", {}),
        ("lider", {}),
        ("a2c", {"agent.recurrent": "gru"}),
        ("a2c", {"env.frame_stack": 2, "run.pool": "none"}),
    ],
)
def test_games_in_progress_resume_exactly(stop_at, agent, more):
    assert resumes_exactly(stop_at, agent, NIM, 320, SMALL | {"agent.n_steps": 5} | more)


@pytest.mark.slow
def test_gymnasiums_wrappers_apply_to_each_player():
    settings = SMALL | {"env.wrappers": ["FlattenObservation", "tasks:Bonus"]}
    result = quick("ppo", TIC_TAC_TOE, 64, settings=settings)
    assert zoo.load(result["run"]).observation_space.shape == (27,)
    assert -1 <= mean(result["score"]) <= 1
    with pytest.raises(zoo.ZooError, match="steps its env itself"):
        zoo.make(NIM, wrappers="tasks:Novelty")


def test_a_dataset_holds_the_learners_turns():
    data = zoo.rollouts(NIM, Takes(3), opponent=Takes(1), episodes=2, settings={"env.stones": [9]})
    assert sorted(np.split(data.observations, [data.lengths[0] + 1]), key=len)[0].tolist() == [
        8,
        4,
        0,
    ]
    assert data.action_masks.shape == (7, 3)


def test_a_person_picks_moves_by_key(monkeypatch):
    keys = iter(["5", "2", "left", "return", "q"])  # there is no move 5, and left wraps round to 2

    def events():
        return [pygame.event.Event(pygame.KEYDOWN, key=pygame.key.key_code(next(keys)), mod=0)]

    monkeypatch.setattr(pygame.event, "get", events)
    data = zoo.rollouts(NIM, human=True, opponent=Takes(1), settings={"env.stones": [7]})
    assert (data.actions.tolist(), data.rewards.tolist()) == ([2, 2], [0, 1])
    assert data.action_masks.shape == (3, 3)


def test_moves_beyond_nine_are_typed_and_confirmed():
    picker = MovePicker(spaces.Discrete(30))
    picker.offer(np.arange(30) % 2 == 1)
    assert [picker.press(key) for key in ("1", "2", "return")] == [False, False, False]
    assert [picker.press(key) for key in ("[2]", "1", "right", "return")] == [False] * 3 + [True]
    assert picker.selected == 23


@pytest.mark.slow
def test_a_turn_based_game_passes_the_check():
    zoo.testing.check(NIM)


class OneLeavesEarly(tasks.Nim):
    """The first player leaves after one move, with 1. The second gets 5 with the last stone."""

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.stones -= 1
        self.terminations[mover] = mover == "player_0" or not self.stones
        self.rewards = dict.fromkeys(self.agents, 0)
        self.rewards[mover] = self.terminations[mover] * (1 if mover == "player_0" else 5)
        self.agent_selection = "player_1"
        self.pay()
        self._deads_step_first()
        return self.shown()

    def pay(self):
        self._accumulate_rewards()


def test_rewards_that_last_never_pays_are_an_error_and_not_a_return_of_0():
    class Unpaid(OneLeavesEarly):
        def pay(self):
            pass

    with pytest.raises(zoo.ZooError, match=r"Call self\._accumulate_rewards"):
        zoo.evaluate(Unpaid, "random", settings={"env.cooperative": False})


def test_a_game_is_played_out_after_one_player_has_left():
    result = zoo.evaluate(OneLeavesEarly, "random", settings={"env.cooperative": False})
    assert (mean(result), mean(result, "win")) == (3, 0.5)

    class Right(zoo.Policy):
        def __init__(self):
            super().__init__(tasks.Crowd.observations, tasks.Crowd.actions)

        def act(self, observations, deterministic):
            return observations

    settings = {"env.players": 2, "env.cooperative": False}  # they stay for one step, and for two
    result = zoo.evaluate(tasks.Crowd, Right(), opponent=Right(), settings=settings)
    assert (mean(result), mean(result, "loss")) == (1, 1)


class Tenfold(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {name: 10 * reward for name, reward in rewards.items()}, *rest


@pytest.mark.parametrize("more", [{}, {"env.players": 2, "env.cooperative": False}])
def test_a_games_return_stays_its_own_under_pettingzoos_wrappers(more):
    bare, wrapped = (
        mean(zoo.evaluate(tasks.Crowd, "random", settings=more | {"env.wrappers": wrappers}))
        for wrappers in ([], [Tenfold])
    )
    assert wrapped == bare > 0
