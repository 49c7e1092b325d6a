"""Every built-in passes the kit, and it names each planted fault."""

from dataclasses import replace
from functools import partial
from random import SystemRandom
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import toys
import zoo
from zoo.plugins.registry import registry
from zoo.testing import check
from zoo.testing.probe import Probe
from zoo_actor_critic import A2C, ActorCriticPolicy
from zoo_buffers.rollout import RolloutBuffer
from zoo_snake.env import Snake

BUILT_IN = [
    (kind, entry.name)
    for kind in ("env", "agent", "buffer")
    for entry in registry().entries(kind)
    if entry.plugin.package == "zoo-rl"
    and (entry.plugin.name != "atari" or entry.name == "atari/breakout")  # one class plays them all
]
QUICK = {"sb3-ppo": {"agent.n_steps": 32}, "atari/breakout": {"env.frame_skip": 1}} | {
    name: {"agent.hidden": [8], "agent.batch_size": 16, "agent.learning_starts": 20}
    for name in ("sb3-dqn", "sb3-ddpg", "sb3-td3", "sb3-sac")
}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), BUILT_IN)
def test_every_built_in_passes(kind, name):
    assert check(name, kind=kind, settings=QUICK.get(name)) is None


def test_every_capability_of_snake_is_checked(command):
    report = command("check", "snake", "--json")
    assert {finding["status"] for finding in report["findings"]} == {"passed"}


class Plain(Probe):
    def __init__(self):
        super().__init__(continuous=False)


class Unseeded(Plain):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (self.steps > 3) * SystemRandom().random(), *rest


class KeepsStateAcrossResets(Plain):
    bonus = 0.0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.bonus += self.steps == 3
        return observation, reward + self.bonus, *rest


class Overflows(Plain):
    def _observe(self):
        return super()._observe() * (np.inf if self.steps > 5 else 1)


class OldApi(Plain):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class OldStep(Plain):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or truncated, info


class Spaceless(Plain):
    def __init__(self):
        self.observation_space = spaces.Box(-2, 2, (2,))


class Crashes(Plain):
    def step(self, action):
        return 1 / 0


class ForgetsGenerator(Plain):
    def restore(self, snapshot):
        self.position, self.steps, _ = snapshot
        return self._observe()


class ForgetsGeneratorOfStarts(ForgetsGenerator):
    def step(self, action):
        return self._observe(), 0, False, False, {}


class Corridor(gymnasium.Env):
    """One end pays 1 and the other -1, so its mirror is wrong in a tenth of the steps."""

    observation_space, action_space = spaces.Box(-3, 3, (1,)), spaces.Discrete(2)
    mirror = zoo.Mirror(observation_signs=-1, action_order=[1, 0], snapshot=lambda x: -x)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.restore(0), {}

    def step(self, action):
        observation = self.restore(self.x + 2 * int(action) - 1)
        return observation, float(int(self.x / 3)), abs(self.x) == 3, False, {}

    def snapshot(self):
        return self.x

    def restore(self, snapshot):
        self.x = snapshot
        return np.float32([self.x])


class DeclaresMissingMetric(Plain):
    metadata: ClassVar = {"render_modes": [], "episode_metrics": ["goals"]}


class WrongActions(Snake):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.mirror = replace(self.mirror, action_order=(0, 1, 2))


class WrongSigns(Snake):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.mirror = replace(self.mirror, observation_signs=1)


class ForgetsCounter(A2C):
    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        self.updates = 0

    def iterate(self, progress):
        self.updates += 1
        return super().iterate(1 - 1 / self.updates)


class UnseededGenerator(A2C):
    def __init__(self, setup, settings):
        super().__init__(replace(setup, rng=np.random.default_rng()), settings)


class Idle(A2C):
    def iterate(self, progress):
        return {}


class Leaky(ActorCriticPolicy):
    kind, flipped = "leaky", False

    def act(self, observations, deterministic):
        return super().act(observations * (-50 if self.flipped else 1), deterministic)


class LosesSetting(A2C):
    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        self.policy.__class__, self.policy.flipped = Leaky, True


class MixesRows(RolloutBuffer):
    def sample(self, size):
        return {k: c[self.rng.integers(len(self), size=size)] for k, c in self._rows.items()}


class IgnoresCapacity(RolloutBuffer):
    def __init__(self, capacity, rng):
        super().__init__(10**6, rng)


class GlobalDraws(RolloutBuffer):
    def sample(self, size):
        indices = torch.randint(len(self), (size,))
        return {name: column[indices] for name, column in self._rows.items()}


class ForgetsSamplingOrder(RolloutBuffer):
    def load_state_dict(self, state):
        self._rows = state["rows"]


@pytest.mark.parametrize(
    ("kind", "target", "message"),
    [
        ("env", Unseeded, "seeding: .* differ in the reward at step"),
        ("env", KeepsStateAcrossResets, "seeding: .* a used env and a new one"),
        ("env", Overflows, "runs: .* the observation holds -?inf"),
        ("env", OldApi, r"runs: .* reset did not return \(observation, info\)"),
        ("env", OldStep, "runs: .* step returned 4 values"),
        ("env", Spaceless, "runs: .* has to set self.action_space"),
        ("env", ForgetsGeneratorOfStarts, "snapshots: After a restore"),
        ("env", Corridor, "mirror: A step gave the reward"),
        ("env", Crashes, r"runs: ZeroDivisionError.*\(test_kit.py, line \d+, in step\)"),
        ("env", ForgetsGenerator, "snapshots: After a restore"),
        ("env", DeclaresMissingMetric, "metrics: .* none of goals"),
        ("env", WrongActions, "mirror: .* did not give the mirrored result"),
        ("env", WrongSigns, "mirror: .* does not show the mirrored observation"),
        ("env", "nowhere:Env", "import: .* No module named 'nowhere'"),
        ("agent", ForgetsCounter, "resumes .*: .* to cover self.updates"),
        ("agent", UnseededGenerator, "repeats .*: Two runs with one seed differ"),
        ("agent", Idle, "trains .*: iterate took no step"),
        ("agent", LosesSetting, "saves .*: Saved and loaded, the policy acts differently"),
        ("agent", dict, "class: .* subclass of zoo.Agent"),
        ("buffer", MixesRows, "samples: A sampled row mixes"),
        ("buffer", IgnoresCapacity, "counts: After 73 rows at a capacity of 64, its length is 73"),
        ("buffer", GlobalDraws, "repeats: .* Use self.rng"),
        ("buffer", ForgetsSamplingOrder, "resumes: Saved after 24 rows"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_named(plug, kind, target, message):
    plug(**{kind: {"faulty": target}}, policy={"leaky": Leaky})
    with pytest.raises(AssertionError, match=message):
        check("faulty")


class RemembersLastGame(zoo.Policy):
    calls = 0

    def act(self, observations, deterministic):
        self.calls += 1
        return np.full((len(observations), 4), self.calls / 100, np.float32)


def test_an_opponent_with_hidden_state_is_named(plug):
    def register_game(register):
        register("game", "zoo_soccer.env:Soccer", scripted={"forgetful": RemembersLastGame})

    plug(zoo_register_envs=register_game)
    with pytest.raises(AssertionError, match="state that the opponent, forgetful, keeps"):
        check("game")


def test_a_vector_form_has_to_play_as_the_single_env(plug):
    def vector(reward):
        single = partial(toys.Clock, reward=reward)
        return lambda n: SyncVectorEnv([single] * n, autoreset_mode=AutoresetMode.SAME_STEP)

    def register_both(register):
        register("same", toys.Clock, vector=vector(1))
        register("other", toys.Clock, vector=vector(-1))

    plug(zoo_register_envs=register_both)
    check("same")
    with pytest.raises(AssertionError, match=r"batch: .* and the single env differ at step 1"):
        check("other")


def test_a_vector_form_that_resets_a_step_late_has_the_episodes_of_the_single_env(plug):
    def register(register):
        register("late", toys.Clock, vector=lambda n: SyncVectorEnv([toys.Clock] * n))

    plug(zoo_register_envs=register)
    check("late")
    assert (
        zoo.evaluate("late", "random")["metrics"] == zoo.evaluate(toys.Clock, "random")["metrics"]
    )


def test_the_command_exits_1_on_a_fault_and_2_on_a_mistake(plug, command):
    plug(env={"twice": Unseeded}, buffer={"twice": RolloutBuffer})
    assert "FAILED" in command("check", "twice", "--kind", "env", code=1)
    assert "passes" in command("check", "twice", "--kind", "buffer")
    assert "--kind buffer or env" in command("check", "twice", code=2)
    assert "Did you mean 'snake'" in command("check", "snek", code=2)
    with pytest.raises(zoo.ZooError, match=r"env\.size"):
        check("snake", settings={"env.size": 1})
