from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import zoo
from runs import brief_run, logged, outcome, quick, resumes_exactly
from steered import halving
from zoo.plugins.registry import registry
from zoo.protocols.schedules import Schedule
from zoo.settings.model import is_schedulable
from zoo_actor_critic import PPO


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("linear:1..0", {0: 1, 0.25: 0.75, 1: 0, 1.5: 0}),
        ("linear:0..4..2", {0.25: 2, 0.5: 4, 0.75: 3, 1: 2}),
        ("cosine:3..1", {0: 3, 1 / 3: 2.5, 0.5: 2, 1: 1}),
        ("exponential:1e-2..1e-4", {0: 1e-2, 0.5: 1e-3, 1: 1e-4}),
        ("step:9..3..1", {0.3: 9, 0.34: 3, 0.66: 3, 0.67: 1, 1: 1}),
        ("constant:2:warmup=10%", {0: 0, 0.05: 1, 0.1: 2, 0.9: 2}),
        ("linear:2..1:warmup=200:until=0.6k", {0.1: 1, 0.2: 2, 0.4: 1.5, 0.6: 1, 0.9: 1}),
        ("Linear: -1 .. -3 : until=50%", {0.25: -2, 0.75: -3}),
        ("linear:1...5", {0: 1, 1: 0.5}),
    ],
)
def test_a_shape_has_these_values_over_a_thousand_steps(text, values):
    schedule = Schedule("x", text, 1000)
    assert {at: schedule.at(at) for at in values} == pytest.approx(values)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("learning_rate=1e-3..0", "linear:1e-3..0"),
        ("learning_rate=cosin:1e-3..0", "Did you mean 'cosine'"),
        ("learning_rate=linear:1e-3", "FIRST..LAST"),
        ("learning_rate=exponential:1e-3..0", "above 0"),
        ("learning_rate=linear:1e-3..0:warm=5%", "warmup=5%"),
        ("learning_rate=linear:1e-3..0:warmup=60%:until=50%", "before `until`"),
        ("learning_rate=linear:1e-3..0:warmup=soon", "soon"),
        ("learning_rate=linear:1e-3..-1", "learning_rate"),
        ("learning_rate=linear:1e-3..1e999", "learning_rate"),
        ("learning_rate=linear:1e-3..0:warmup=0.1", "such as 5%"),
        ("learning_rate=linear:1e-3..0:warmup=200%", "such as 5%"),
        ("gamma=linear:0.9..1.1", "gamma"),
        ("n_steps=linear:8..64", "takes no schedule"),
        ("learning_rate=steered:missing", "no such function"),
    ],
)
def test_a_mistake_in_a_schedule_is_named_before_anything_is_written(command, setting, cause):
    assert cause in command("train", "ppo", "CartPole-v1", "--set", f"agent.{setting}", code=2)
    assert not Path("runs").exists()


def last_weights(run):
    tensors = load_file(Path(run["run"], "last.safetensors")).values()
    return torch.cat([each.flatten().double() for each in tensors])


SCHEDULABLE = [
    (entry.name, name)
    for entry in registry().entries("agent")
    if entry.name not in ("lider", "sil", "td3", "bcq")  # which add none to their parents'
    for name, field in entry.load().Settings.model_fields.items()
    if is_schedulable(field)
] + [("sil", name) for name in zoo.lookup("agent", "sil").Settings.model_fields if "coef" in name]
NEEDS = {
    "priority_alpha": {"agent.buffer": "prioritized"},
    "temperature": {"agent.temperature_learning_rate": 0},
    "clip_range": {"agent.learning_rate": 0.1},
}


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "name"), SCHEDULABLE)
def test_a_setting_that_takes_a_schedule_follows_it_from_the_first_step_on(agent, name):
    """A part that read the setting only once would keep the schedule's greatest value."""
    env, arguments = brief_run(agent, "cpu")
    env = partial(env, continuous=True) if name == "noise_sigma" else env
    settings = arguments.pop("settings") | NEEDS.get(name, {}) | {"run.backend": "torch"}
    if "schedule" in zoo.lookup("agent", agent).Settings.model_fields:
        settings["agent.schedule"] = "constant"

    def weights(value):
        run = zoo.train(agent, env, settings=settings | {f"agent.{name}": value}, **arguments)
        return last_weights(run)

    low, high = (-4, 0.5) if name == "target_entropy" else (0.001, 0.1)
    scheduled = weights(f"step:{low}..{high}:until=1M")
    assert torch.equal(scheduled, weights(f"constant:{low}"))
    assert not torch.equal(scheduled, weights(f"constant:{high}"))
    if "agent.schedule" in settings and name != "critic_rate":  # or a plain rate would fall
        assert torch.allclose(scheduled, weights(low), atol=1e-6)


CASES = {
    "ppo": ("CartPole-v1", 2048, {"n_steps": 32, "ent_coef": "linear:0.1..0"}),
    "sac": ("Pendulum-v1", 1024, {"learning_starts": 128, "target_entropy": "linear:0..-2"}),
    "td3": ("Pendulum-v1", 1024, {"learning_starts": 128, "noise_sigma": "cosine:0.5..0.1"}),
}


def scheduled(agent):
    env, steps, own = CASES[agent]
    own = own | {"learning_rate": "cosine:1e-3..0:warmup=10%", "gamma": "linear:0.9..0.99"}
    return env, steps, {f"agent.{name}": value for name, value in own.items()}


@pytest.mark.parametrize("agent", CASES)
def test_a_scheduled_run_stays_compiled_logs_its_values_and_agrees_with_torch(agent):
    env, steps, settings = scheduled(agent)
    if agent != "ppo":  # the recipe would soon blow up the differences in rounding
        settings |= {"agent.critic_optimizer": "adam", "agent.critic_learning_rate": 1e-3}
        settings |= {"agent.activation": "relu", "agent.tau": 0.005}
    fast = quick(agent, env, steps, settings=settings)
    slow = quick(agent, env, steps, settings=settings | {"run.backend": "torch"})
    assert (fast["backend"], fast["why_torch"]) == ("compiled", None)
    gammas = [row["metrics"]["gamma"] for row in logged(fast["run"], "update")]
    assert gammas == sorted(set(gammas))
    assert (gammas[0], gammas[-1]) == pytest.approx((0.9, 0.99), abs=0.02)
    assert torch.allclose(last_weights(fast), last_weights(slow), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("agent", CASES)
def test_a_scheduled_run_resumes_exactly(stop_at, agent):
    assert resumes_exactly(stop_at, agent, *scheduled(agent))


def test_a_scheduled_setting_that_only_some_updates_read_stays_compiled():
    env, steps, settings = scheduled("sac")
    run = quick("sac", env, steps, settings=settings | {"agent.policy_delay": 2})
    assert (run["backend"], run["why_torch"]) == ("compiled", None)


def test_a_stored_function_is_called_only_if_the_user_names_it(finished, process):
    run = quick("a2c", "CartPole-v1", 256, settings={"agent.learning_rate": halving})
    assert run["imports"] == ["steered:halving"]
    refused = process("resume", run["run"], "--steps=512", "--import=steered")
    assert "--import steered:halving" in refused.communicate()[1]
    assert finished("resume", run["run"], "--steps=512", "--import=steered:halving")["steps"] >= 512
    assert finished("eval", run["run"], "--episodes=1")["episodes"] == 1


def test_a_function_that_fails_late_is_refused_at_the_start():
    def broken(progress):
        return 1e-3 / (1 - progress)

    with pytest.raises(zoo.ZooError, match=r"at progress 1 it failed.*ZeroDivisionError"):
        quick("a2c", "CartPole-v1", 256, settings={"agent.learning_rate": broken})


class Penalised(PPO):
    class Settings(PPO.Settings):
        penalty: zoo.Schedulable = 0.0

    def value_loss(self, batch, values):
        return super().value_loss(batch, values) + self.settings.penalty * values.square().mean()


def test_a_variants_own_setting_takes_a_schedule():
    def weights(penalty):
        settings = {"agent.penalty": penalty, "agent.n_steps": 16}
        run = quick(Penalised, "CartPole-v1", 512, settings=settings)
        assert run["backend"] == "compiled"
        return outcome(run["run"])[2]

    assert weights("step:0..9:until=1M") == weights("constant:0") != weights("step:0..9")
