from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import toys
import zoo
from runs import outcome
from zoo_gail.batches import Batches
from zoo_gail.critic import Critic, critic_loss
from zoo_gail.rewards import Scorer
from zoo_gail.sequences import Flattener, Sequences, demonstrations
from zoo_gail.settings import CriticSettings
from zoo_gail.survival import Survival

RAW = {"critic_normalize_observations": False, "critic_normalize_actions": False}


def numbered(first, count, lengths=(1,)):
    """Sequences whose two features both hold the sequence's number."""
    valid = torch.arange(max(lengths)) < torch.tensor(lengths).repeat(count)[:count, None]
    rows = torch.arange(first, first + count).float()[:, None, None] * valid[..., None]
    return Sequences(rows.repeat(1, 1, 2), valid)


def batches(expert, size=4, **settings):
    config = CriticSettings(critic_batch_size=size, **RAW | {"replay_rollouts": 0} | settings)
    return Batches(expert, 1, config, np.random.default_rng(0))


def sides(pairs):
    return [
        torch.cat([each.rows[:, 0, 0] for each in side]).tolist()
        for side in zip(*pairs, strict=True)
    ]


def test_a_short_last_batch_is_topped_up_and_the_expert_cursor_carries_on():
    source = batches(numbered(0, 12))
    (first, played), (second, _), (third, _) = (
        sides(source.epoch(numbered(50, 6))) for _ in range(3)
    )
    assert (len(played), set(played)) == (8, set(range(50, 56)))
    one, two = (first + second + third)[:12], (first + second + third)[12:]
    assert sorted(one) == sorted(two) == list(range(12))
    assert one != two


def test_the_replay_memory_is_a_few_rollouts_deep_and_storing_can_be_skipped():
    source = batches(numbered(0, 4), replay_rollouts=2)
    for first in (100, 200, 300):
        list(source.epoch(numbered(first, 40)))
    played = sides(source.epoch(numbered(400, 40), store=False))[1]
    assert (len(played), {row // 100 for row in played}) == (40, {2, 3})


@pytest.mark.parametrize("part", ["observations", "actions"])
def test_each_normaliser_applies_to_both_sides(part):
    source = batches(numbered(0, 2), 2, **{f"critic_normalize_{part}": True})
    [(expert, policy)], column = source.epoch(numbered(3, 1)), int(part == "actions")
    assert sorted(expert.rows[:, 0, column].tolist()) == [-1, 1]
    assert (policy.rows[0, 0, column], policy.rows[0, 0, 1 - column]) == (5, 3)


def test_flat_recurrent_drops_the_padding_and_evens_the_sides():
    source = batches(numbered(1, 2, (3, 2)), 5, batches="flat_recurrent")
    [(expert, policy)] = source.epoch(numbered(7, 2, (1, 3)))
    assert sorted(expert.rows[:, 0, 0].tolist()) == [1, 1, 1, 2, 2]
    assert (len(policy.rows), set(policy.rows.ravel().tolist())) == (5, {7, 8})


@pytest.mark.parametrize("both", [True, False])
def test_augmentation_scales_each_sequence_once_and_leaves_the_callers_tensors(both):
    ones = Sequences(torch.ones(200, 50, 2), torch.ones(200, 50, dtype=torch.bool))
    source = batches(ones, 10_000, batches="recurrent", augment_features=[0], augment_policy=both)
    [(expert, policy)] = source.epoch(ones)
    scales = expert.rows[..., 0].mean(1)
    assert (scales.min().item(), scales.max().item()) == pytest.approx((0.8, 1.2), abs=0.01)
    assert expert.rows[..., 0].std(1).mean().item() == pytest.approx(0.003, rel=0.05)
    assert (expert.rows[..., 1] == 1).all()
    assert (policy.rows != 1).any() == both
    assert (ones.rows == 1).all()


def test_chosen_action_entries_are_augmented_on_both_sides_alike():
    ones = Sequences(torch.ones(200, 50, 3), torch.ones(200, 50, dtype=torch.bool))
    [sides] = batches(ones, 10_000, batches="recurrent", augment_actions=1).epoch(ones)
    for side in sides:  # a row is one observed number, and then two of the action
        scales = side.rows[..., 2].mean(1)
        assert (scales.min().item(), scales.max().item()) == pytest.approx((0.8, 1.2), abs=0.01)
        assert side.rows[..., 2].std(1).mean().item() == pytest.approx(0.003, rel=0.05)
        assert (side.rows[..., :2] == 1).all()


def test_an_action_entry_that_is_not_there_is_refused():
    data = zoo.rollouts("Pendulum-v1", "random", episodes=1)
    with pytest.raises(zoo.ZooError, match="augment_actions are indices below 1"):
        zoo.train("gail", "Pendulum-v1", data=data, settings={"agent.augment_actions": [1]})


def test_the_loss_matches_one_worked_out_by_hand():
    """f = x0 * x1 has the gradient (x, x) at (x, x). The second rows are the expert's alone."""
    loss, gap = critic_loss(
        lambda rows: rows.prod(-1),
        numbered(4, 1, (2,)),
        numbered(2, 2, (1, 2)).take([0]),
        torch.tensor([0.25]),
        10,
    )
    assert gap.item() == 16 - 4
    assert loss.item() == pytest.approx(10 * (2.5 * 2**0.5 - 1) ** 2 - 12)


def test_padding_has_no_say_in_a_recurrent_critics_loss():
    critic, mix = Critic(2, CriticSettings(batches="recurrent")), torch.rand(2)
    clean = numbered(1, 2, (3, 1)), numbered(5, 2, (2, 3))
    dirty = [Sequences(rows.masked_fill(~valid[..., None], 99), valid) for rows, valid in clean]
    losses = [
        critic_loss(lambda x: critic(x)[0], *pair, mix, 10)[0].item() for pair in (clean, dirty)
    ]
    assert losses[0] == pytest.approx(losses[1])


def test_step_by_step_rewards_are_the_recurrent_critics_scores_with_dropout_off():
    scorer = Scorer(1, 3, 2, CriticSettings(batches="recurrent", critic_dropout=0.5))
    scorer.scores.update = lambda scores: None  # the deviation stays 1
    rows, ends = torch.randn(5, 1, 2), torch.tensor([[0], [1], [0], [0], [0]]).bool()
    acted = torch.ones(1, dtype=torch.bool)
    rewards = torch.cat([scorer(row, row, end, acted) for row, end in zip(rows, ends, strict=True)])
    whole = [scorer.critic(part.transpose(0, 1))[0][0] for part in rows.split([2, 3])]
    torch.testing.assert_close(rewards * 1.05, torch.cat(whole).detach())
    assert [done.valid.sum().item() for done in scorer.closed] == [0, 2, 0, 0, 3]


def test_demonstrations_are_cut_and_padded_to_one_length():
    data = zoo.rollouts(toys.Clock, "random", episodes=2, max_steps=3)
    rows, valid = demonstrations(data, Flattener(data.observation_space, spaces.Discrete(2)), 2)
    assert rows[..., 0].tolist() == [[0, 1], [2, 0]] * 2
    assert valid.tolist() == [[True, True], [True, False]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("good", "settings"),
    [(True, {}), (False, {}), (True, {"agent.batches": "recurrent", "agent.learner": "a2c"})],
)
def test_it_imitates_the_data_and_ignores_the_env_reward(good, settings):
    env = toys.cue()
    data = zoo.rollouts(env, "random", episodes=100)
    data = replace(data, actions=data.observed(data.rows).argmax(1) ^ (not good))
    settings = settings | {"run.envs": 16, "agent.n_steps": 4, "agent.critic_batch_size": 32}
    settings |= {"agent.critic_rate": 1e-2, "agent.gamma": 0, "agent.ent_coef": 0.1}
    settings |= {"agent.gradient_penalty": 1}
    run = zoo.train("gail", env, data=data, steps=3000, settings=settings)
    assert run["monitored"]["metrics"]["return"] == good


@pytest.mark.parametrize(
    ("expert", "policy", "shift"), [(0, 1, 2 - 3), (1, 0, -2 - 3), (1, 3, 1 - 3), (0, 0, 0)]
)
def test_the_offset_gives_way_to_a_bonus_for_matching_the_experts_terminations(
    expert, policy, shift
):
    """Each side terminates that often in ten steps. The mean score is three deviations."""
    survival = Survival(np.arange(10) < expert)
    survival.record(np.arange(10) < policy)
    survival.mean_score = 6
    assert survival.shift(score_std=2) == pytest.approx(shift)


@pytest.mark.slow
def test_it_stays_alive_where_the_expert_does():
    """Random play lasts 22 steps, and a policy that the offset pays for falling lasts 9."""
    data = zoo.rollouts("CartPole-v1", "ppo-cartpole", episodes=20)
    run = zoo.train("gail", "CartPole-v1", data=data, steps="30k", settings={"run.evaluations": 1})
    assert run["monitored"]["metrics"]["return"] > 60


@pytest.mark.slow
@pytest.mark.parametrize("mixed", [0, 1])
def test_the_envs_reward_changes_nothing_unless_it_is_mixed_in(mixed):
    env = toys.cue()
    settings = {"run.envs": 2, "agent.n_steps": 8, "agent.env_reward_coef": mixed}
    train = partial(
        zoo.train, "gail", data=zoo.rollouts(env, "random"), steps=64, settings=settings
    )
    runs = train(env), train(lambda: TransformReward(env(), lambda reward: -reward))
    assert (outcome(runs[0]["run"])[1] != outcome(runs[1]["run"])[1]) == mixed


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rows", "recurrent", "flat_recurrent"])
def test_it_resumes_exactly(kind, stop_at):
    data = zoo.rollouts("snake", "random", episodes=6, settings={"env.size": 5})
    settings = {"run.envs": 3, "agent.n_steps": 5, "agent.batches": kind, "run.eval_episodes": 2}
    settings |= {
        "agent.critic_batch_size": 8,
        "agent.critic_dropout": 0.2,
        "agent.augment_features": [3],
        "agent.augment_actions": [0],
    }
    train = partial(zoo.train, "gail", "snake", data=data, steps=150, settings=settings)
    train(out="whole")
    with stop_at(70):
        train(out="broken", time="1h")
    zoo.resume("broken", data=data)
    assert outcome("broken") == outcome("whole")
