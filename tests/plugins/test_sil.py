import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import runs
import toys
import zoo
from zoo_self_imitation.episodes import stack_at
from zoo_self_imitation.replay import EpisodeReplay
from zoo_self_imitation.sil import SILSettings, imitation_loss

agent_on = partial(runs.agent_on, "sil")


def stored(agent, name):
    return agent.replay.buffer.state_dict()["columns"][name].tolist()


@pytest.mark.parametrize(
    ("settings", "advantages", "used"),
    [
        ({"sil_min_used": 1}, [0.5, 1, 0], 2),
        ({"sil_min_used": 64}, [0.5, 1, 0], 64),
        ({"sil_min_used": 1, "sil_max_advantage": 0}, [0.5, 3, 0], 2),
    ],
)
def test_the_loss_and_its_gradients_match_those_worked_out_by_hand(settings, advantages, used):
    log_probs = torch.tensor([-1.0, -2.0, -3.0], requires_grad=True)
    values = torch.tensor([1.0, 2.0, 4.0], requires_grad=True)
    batch = {"returns": torch.tensor([1.5, 5.0, 3.0]), "weights": torch.tensor([1.0, 0.5, 1.0])}
    sil_settings = SILSettings(sil_vf_coef=0.2, sil_ent_coef=0.1, **settings)
    loss, found = imitation_loss(
        log_probs, torch.tensor([1.0, 2.0, 9.0]), values, batch, sil_settings
    )
    second = advantages[1]
    actor, entropy, critic = 0.5 + second, 0.1 * (1 + 1), 0.1 * (0.5 + second)
    assert found.tolist() == advantages
    assert loss.item() == pytest.approx((actor - entropy - critic) / used)
    loss.backward()
    assert (log_probs.grad * used).tolist() == pytest.approx([-0.5, -second / 2, 0])
    assert (values.grad * used).tolist() == pytest.approx([-0.05, -second / 20, 0])


@pytest.mark.parametrize("n_steps", [1, 2, 7])
@pytest.mark.parametrize(
    ("env", "returns"),
    [
        (partial(toys.Clock, length=3), [1.75, 1.5, 1]),
        (lambda: zoo.make(toys.Clock, time_limit=3), [1.75 + 30 / 8, 1.5 + 30 / 4, 1 + 30 / 2]),
    ],
    ids=["termination", "truncation"],
)
def test_whole_episodes_are_stored_with_their_returns_across_rollouts(env, returns, n_steps):
    agent = agent_on(env, hidden=[], n_steps=n_steps, gamma=0.5, learning_rate=1e-30)
    torch.nn.init.constant_(agent.policy.network.critic.weight, 10)  # V = 10 * the step count
    for _ in range(math.ceil(7 / n_steps)):
        agent.iterate(0)
    assert stored(agent, "returns") == pytest.approx(2 * returns)
    assert stored(agent, "vector") == 2 * [[0], [1], [2]]


def test_transformed_episode_returns_are_in_the_units_of_h():
    """Each reward is 1 + 1, so the plain returns are 3 and 2."""
    settings = {"transformed_bellman": True, "sign_bonus": 1, "gamma": 0.5, "n_steps": 2}
    (agent := agent_on(partial(toys.Clock, length=2), **settings)).iterate(0)
    assert stored(agent, "returns") == pytest.approx([1.03, 3**0.5 - 0.98])


@pytest.mark.parametrize(("only", "reward", "rows"), [(0, -1.0, 8), (1, -1.0, 0), (1, 1.0, 8)])
def test_episodes_with_no_positive_reward_are_stored_unless_a_setting_says(only, reward, rows):
    agent = agent_on(partial(toys.Clock, length=2, reward=reward), sil_positive_only=bool(only))
    agent.iterate(0)
    assert len(agent.replay) == rows


def test_an_endless_episode_is_cut_so_that_memory_stays_bounded():
    agent = agent_on(toys.Clock, n_steps=500, buffer_size=10, sil_updates=0)
    for _ in range(3):
        agent.iterate(0)
    assert sorted(stored(agent, "vector")) == [[t] for t in range(990, 1000)]
    assert agent.episodes.state_dict()["lengths"].tolist() == [500]


def test_priorities_follow_the_advantage_and_counters_the_used_rows():
    settings = {"hidden": [], "n_steps": 3, "gamma": 1, "learning_rate": 1e-30, "sil_updates": 1}
    agent = agent_on(partial(toys.Clock, length=3, reward=0.25), priority_alpha=0.5, **settings)
    torch.nn.init.constant_(agent.policy.network.critic.weight, 0.25)
    metrics = agent.iterate(0)  # G is 0.75, 0.5 and 0.25, where V is 0, 0.25 and 0.5
    priorities = agent.replay.buffer.state_dict()["priorities"]
    assert priorities.tolist() == pytest.approx([0.75**0.5, 0.5, 1e-3])
    counts = [metrics[f"count/{name}"] for name in ("sampled_d", "used_d", "return_d", "used_r")]
    assert counts == [3, 2, 1.25, 0]
    assert "count/refreshes" not in metrics


def test_weights_are_relative_to_the_least_likely_row_of_the_whole_buffer():
    replay = EpisodeReplay(zoo.lookup("buffer", "prioritized")(3, np.random.default_rng(0)), [])
    replay.add({"returns": np.float32([0, 1, 2])})
    order = replay.sample(3, 1)["returns"].long()
    replay.buffer.prioritize(torch.tensor([1e-4, 1, 4])[order])
    rows = replay.sample(3, beta=0.5)
    expected = [{1: 0.01, 2: 0.005}[value] for value in rows["returns"].tolist()]
    assert rows["weights"].tolist() == pytest.approx(expected)


class FrameClock(toys.Clock):
    """Each frame is filled with its step count, from 1."""

    observation_space = spaces.Box(0, 255, (8, 8), np.uint8)

    def reset(self, **arguments):
        return self._with_frame(super().reset(**arguments))

    def step(self, action):
        return self._with_frame(super().step(action))

    def _with_frame(self, result):
        return np.full((8, 8), self.now + 1, np.uint8), *result[1:]


def test_frames_are_stored_once_and_stacks_come_back_whole_after_the_ring_wraps():
    settings = {"n_steps": 3, "gamma": 1, "buffer_size": 23, "sil_updates": 0}
    agent = agent_on(partial(FrameClock, length=5), 2, {"frame_stack": 3}, **settings)
    for _ in range(20):
        agent.iterate(0)
    episodes = agent.replay.state_dict()["episodes"]
    assert [episode["frames"].shape for episode in episodes] == 5 * [(7, 8, 8)]
    assert stack_at(episodes[0], 1)[:, 0, 0].tolist() == [0, 1, 2]
    assert "grid0" not in agent.replay.buffer.state_dict()["columns"]
    rows = agent.replay.sample(23, 0)
    newest = 6 - rows["returns"][:, None]
    assert rows["grid0"].dtype == torch.uint8
    assert (rows["grid0"][:, :, 0, 0] == (newest + torch.tensor([-2, -1, 0])).clamp(min=0)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "size"), [("sil", "715"), ("lider", "2,2")])
def test_a_buffer_that_cannot_fit_is_refused_at_the_start_with_its_size(command, agent, size):
    words = "train", agent, "atari/pong", "--set=agent.buffer_size=1e8", "--set=run.envs=2"
    preset = {"sil": "standard", "lider": "a3ctbsil"}[agent]
    assert f"takes {size}" in command(*words, f"--preset={preset}", "--out=run", code=2)
    assert "does not exist" in command("resume", "run", code=2)


@pytest.mark.slow
def test_sil_solves_keydoor():
    assert runs.best_return("sil", "keydoor", goal=7) == 7


@pytest.mark.slow
@pytest.mark.parametrize("actions", ["Box", "MultiDiscrete"])
def test_sil_learns_other_kinds_of_action(actions):
    """The best single action, whatever the cue, pays 0.5."""
    settings = {"run.envs": 8, "agent.n_steps": 4, "agent.hidden": [16], "agent.log_std_init": -1}
    settings |= {"agent.sil_batch_size": 64, "agent.learning_rate": 5e-3}
    run = zoo.train("sil", toys.cue(actions=actions), steps=2400, settings=settings)
    assert run["best"]["metrics"]["return"] > 0.85


def test_a_resume_that_restarts_the_envs_joins_no_two_episodes():
    env = partial(toys.Clock, 200)
    before, after = (agent_on(env, n_steps=120, sil_updates=0) for _ in range(2))
    before.iterate(0)
    assert after.setup.env.load(before.setup.env.save(), 0) == "it has no snapshots"
    after.load_state_dict(before.state_dict())
    after.iterate(0)
    after.iterate(0)
    assert len(after.replay) == 200
