"""The kernel, against a slow snake that keeps its body in a list."""

from collections import Counter
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import SyncVectorEnv

import zoo
from zoo_snake.boards import sizes_of
from zoo_snake.observations import LENGTH

COMPASS = [(-1, 0), (0, 1), (1, 0), (0, -1)]


class SlowSnake:
    """A reference snake. It is given each food's position, and computes everything else."""

    def __init__(self, size, relative):
        self.size, self.relative, self.heading, self.hunger = size, relative, 1, 0
        self.body = [(size // 2, size // 2 - behind) for behind in (2, 1, 0)]  # tail first

    def aim(self, action):
        if self.relative:
            heading = (self.heading + [-1, 0, 1][action]) % 4
        else:
            heading = self.heading if abs(action - self.heading) == 2 else action
        cell = tuple(np.add(self.body[-1], COMPASS[heading]).tolist())
        return heading, cell, self.inside(cell) and cell not in self.body[1:]

    def inside(self, cell):
        return min(cell) >= 0 and max(cell) < self.size

    def step(self, action, food):
        heading, cell, safe = self.aim(action)
        if not safe:
            return -3, True
        self.heading = heading
        self.body.append(cell)
        if cell == food:
            self.hunger = 0
            return 1, len(self.body) == self.size**2
        self.body.pop(0)
        self.hunger += 1
        return (-3, True) if self.hunger == 2 * self.size**2 else (0, False)

    def board(self, food):
        board = np.zeros((self.size, self.size))
        board[food] = -1
        for wait, cell in enumerate(self.body, 1):
            board[cell] = wait / len(self.body)
        return board

    def view(self, food, radius):
        """Turn the whole board until the snake faces up, and cut out the cells around its head."""
        waits, marks = np.zeros((2, self.size, self.size))
        for wait, cell in enumerate(self.body, 1):
            waits[cell] = wait
        marks[food] = 1
        turns = self.heading if self.relative else 0
        waits, marks = np.rot90(waits, turns), np.rot90(marks, turns)
        (row, col), (food_row, food_col) = (
            np.unravel_index(layer.argmax(), layer.shape) for layer in (waits, marks)
        )
        cells = np.pad(waits / (waits + 4), radius, constant_values=-1)
        cells = cells[row : row + 2 * radius + 1, col : col + 2 * radius + 1]
        offset = np.array([row - food_row, food_col - col])
        fractions = len(self.body) / self.size**2, self.hunger / (2 * self.size**2)
        colour = -1 if (row + col) % 2 else 1
        return [*cells.ravel(), *offset / self.size, *np.sign(offset), *fractions, colour]


def food_of(env):
    return int(env.boards.games["food_row"][0]), int(env.boards.games["food_col"][0])


@pytest.mark.slow
@pytest.mark.parametrize("actions", ["relative", "absolute"])
@pytest.mark.parametrize(
    ("size", "observation"), [*product([4, 5, 10], ["view", "board"]), ([4, 5, 6], "view")]
)
def test_the_kernel_plays_and_shows_what_a_slow_snake_does(size, actions, observation):
    env = zoo.make("snake", size=size, actions=actions, observation=observation, radius=3)
    rng, lengths = np.random.default_rng(size), []
    for seed in range(25):
        observed, info = env.reset(seed=seed)
        slow, over = SlowSnake(sizes_of(env.boards.grids)[0], actions == "relative"), False
        while not over:
            food = food_of(env)
            assert food not in slow.body
            expected = slow.view(food, 3) if observation == "view" else slow.board(food)
            np.testing.assert_allclose(observed, expected, atol=1e-6)

            def cost(action, slow=slow, food=food):
                _, cell, safe = slow.aim(action)
                return np.abs(np.subtract(cell, food)).sum() + 3 * rng.random() + 99 * (not safe)

            candidates = range(env.action_space.n)
            action = min(candidates, key=cost) if rng.random() < 0.99 else rng.choice(candidates)
            observed, reward, over, truncated, info = env.step(action)
            assert (reward, over, truncated) == (*slow.step(action, food), False)
            assert info["length"] == len(slow.body)
            assert observed in env.observation_space
        assert info["win"] == (len(slow.body) == slow.size**2)
        lengths.append(info["length"])
    assert max(lengths) >= 12  # the games got long enough to meet their own tails


def test_a_snake_may_follow_its_tail_until_it_starves():
    env = zoo.make("snake", size=6)
    env.reset(seed=0)
    env.boards.games[["food_row", "food_col"]] = (3, 4)
    assert env.step(1)[1] == 1  # length 4 goes round a 2x2 square with its head on its tail
    env.boards.games[["food_row", "food_col"]] = (0, 0)
    endings = [env.step(2)[1:4] for _ in range(72)]
    assert endings == [(0, False, False)] * 71 + [(-3, True, False)]


def test_food_falls_uniformly_on_the_free_cells():
    boards, _ = zoo.make_vec("snake", 13_000, size=4, observation="board").reset(seed=0)
    counts = Counter((boards == -1).reshape(-1, 16).argmax(1).tolist())
    assert set(counts) == set(range(16)) - {8, 9, 10}
    assert sum((count - 1000) ** 2 / 1000 for count in counts.values()) < 33  # p = 0.001, 12 dof


def test_mixed_sizes_are_drawn_so_that_each_gets_as_many_steps():
    env = zoo.make_vec("snake", 17_000, size=[4, 8])
    observations, _ = env.reset(seed=0)
    cells = Counter(np.rint(3 / observations[:, LENGTH]).tolist())
    assert set(cells) == {16, 64}
    assert cells[64] == pytest.approx(1000, abs=100)  # 1 in 17, as (8 / 4)**4 is 16


def test_mixed_sizes_need_the_view():
    with pytest.raises(zoo.ZooError, match=r"only env\.observation=view"):
        zoo.make("snake", size=[4, 8], observation="board")


def test_a_step_limit_truncates_and_does_not_terminate():
    env = zoo.make("snake", time_limit=2)
    env.reset(seed=0)
    assert [env.step(1)[2:4] for _ in range(2)] == [(False, False), (False, True)]


@pytest.mark.parametrize(
    ("move_reward", "expected"),
    [("none", 0), ("-dist", -0.9 * 3 / 18), ("potential", 0.9 * (4 - 0.5 * 3) / 18)],
)
def test_shaping_pays_what_was_worked_out_by_hand(move_reward, expected):
    env = zoo.make("snake", move_reward=move_reward, distance_scale=0.9, potential_gamma=0.5)
    env.reset(seed=0)
    env.boards.games[["food_row", "food_col"]] = (5, 9)
    assert env.step(1)[1] == pytest.approx(expected)


def test_potential_shaping_adds_up_to_the_first_distance():
    env = zoo.make("snake", move_reward="potential", distance_scale=18, potential_gamma=1)
    for seed in range(20):
        env.reset(seed=seed)
        env.action_space.seed(seed)
        first, total, over = np.abs(np.subtract(food_of(env), 5)).sum(), 0, False
        while not over:
            _, reward, over, _, info = env.step(env.action_space.sample())
            total += reward
        assert total == pytest.approx(first + (info["length"] - 3) - 3)


@pytest.mark.parametrize(
    "settings", [{}, {"observation": "pixels", "size": 5, "time_limit": 6}, {"size": [5, 6]}]
)
def test_the_batch_plays_the_games_of_as_many_single_envs(settings):
    batch = zoo.make_vec("snake", 7, **settings)
    singles = SyncVectorEnv([lambda: zoo.make("snake", **settings)] * 7, autoreset_mode="SameStep")
    assert data_equivalence(batch.reset(seed=3), singles.reset(seed=3), exact=True)
    endings = 0
    for actions in np.random.default_rng(0).integers(3, size=(300, 7)):
        (*results, info), (*expected, expected_info) = batch.step(actions), singles.step(actions)
        assert data_equivalence(results, expected, exact=True)
        for i in np.flatnonzero(results[2] | results[3]):
            np.testing.assert_array_equal(info["final_obs"][i], expected_info["final_obs"][i])
            assert info["final_info"]["length"][i] == expected_info["final_info"]["length"][i]
            endings += 1
    assert endings > 20


@pytest.mark.parametrize("size", [4, [4, 5]])
def test_a_snapshot_brings_back_the_same_future_and_only_where_asked(size):
    env = zoo.make_vec("snake", 4, size=size)
    env.reset(seed=0)
    actions, snapshot = np.random.default_rng(0).integers(3, size=(100, 4)), env.snapshot()
    first = [env.step(action)[0] for action in actions]
    env.restore(snapshot)
    np.testing.assert_array_equal([env.step(action)[0] for action in actions], first)
    later = env.snapshot()
    env.restore(snapshot[[2]], [1])
    np.testing.assert_array_equal(env.snapshot(), [later[0], snapshot[2], later[2], later[3]])


def test_a_snapshot_of_another_board_is_refused():
    with pytest.raises(zoo.ZooError, match="not a snapshot of a 10x10"):
        zoo.make("snake").restore(zoo.make("snake", size=6).snapshot())
    mixed = zoo.make("snake", size=[4, 10])
    mixed.reset(seed=0)
    with pytest.raises(zoo.ZooError, match="not a snapshot of a 10x10"):
        zoo.make("snake").restore(mixed.snapshot())


@pytest.mark.parametrize("size", [5, 6, [4, 6]])
def test_a_mirrored_game_shows_mirrored_views(size):
    env, twin = zoo.make("snake", size=size), zoo.make("snake", size=size)
    mirror, rng = env.mirror, np.random.default_rng(0)
    observed, _ = env.reset(seed=0)
    for action in rng.integers(3, size=500):
        reflected = twin.restore(mirror.snapshot(env.snapshot()))
        np.testing.assert_array_equal(reflected, mirror.observations(observed))
        observed, reward, over, *_ = env.step(action)
        reflected, *outcome = twin.step(mirror.actions(action))[:3]
        assert outcome == [reward, over]
        if reward <= 0:  # new food is random, and not mirrored
            np.testing.assert_array_equal(reflected, mirror.observations(observed))
        observed = env.reset()[0] if over else observed


@pytest.mark.parametrize("observation", ["view", "board", "pixels"])
def test_it_passes_gymnasiums_checker(observation):
    env = gymnasium.make("zoo/Snake-v0", observation=observation).unwrapped
    check_env(env)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize("action", [3, -1, 0.5])
def test_an_action_outside_the_space_is_refused(action):
    with pytest.raises(ValueError, match=r"action"):
        zoo.make("snake").step(action)


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 64, [4, 64]])
def test_the_smallest_and_largest_boards_draw_and_share_one_view(size):
    env = zoo.make("snake", size=size, render_mode="rgb_array")
    assert env.reset(seed=0)[0].shape == (11 * 11 + 7,)
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) > 5
