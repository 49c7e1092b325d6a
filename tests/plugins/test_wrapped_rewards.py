"""A dataset that is logged under env.wrappers also has each step's reward from beneath them."""

import gymnasium
import numpy as np
import pygame
import pytest

import zoo
import zoo_offline
from zoo.show.window import Window

CLIPPED = {"name": "ClipReward", "min_reward": -0.25, "max_reward": 0.25}


class Twice(gymnasium.Wrapper):
    """Takes two steps, and passes on the reward of the second alone."""

    def step(self, action):
        result = self.env.step(action)
        return result if result[2] or result[3] else self.env.step(action)


@pytest.mark.parametrize(
    ("wrappers", "given", "raw"),
    [([CLIPPED], [0.25] * 5, [1] * 5), ([Twice, CLIPPED], [0.25] * 3, [2, 2, 1])],
)
def test_collect_stores_both_rewards_and_reports_the_raw_return(wrappers, given, raw):
    settings = {"env.wrappers": wrappers, "env.time_limit": 5}
    result = zoo_offline.collect("CartPole-v1", "random", episodes=20, settings=settings, out="d")
    [data] = zoo.Dataset.read("d")
    assert (data.rewards.tolist(), data.raw_rewards.tolist()) == (given * 20, raw * 20)
    assert result["datasets"][0]["return"] == 5


def test_a_persons_unfinished_game_has_its_raw_rewards(monkeypatch):
    update, keys = Window.update, [pygame.K_n, pygame.K_n, pygame.K_q]

    def typing(window):
        for key in keys:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key, mod=0))
        update(window)

    monkeypatch.setattr(Window, "update", typing)
    bonus = {"name": "ClipReward", "min_reward": 5, "max_reward": 6}
    bare, wrapped = (
        zoo.rollouts("keydoor", human=True, settings={"env.wrappers": each}) for each in ([], bonus)
    )
    assert (wrapped.rewards.tolist(), wrapped.cut.tolist()) == ([5, 5], [True])
    np.testing.assert_allclose(wrapped.raw_rewards, bare.rewards)
