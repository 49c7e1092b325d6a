"""Steps/s against SB3 with the settings of zoo's preset, and where zoo's time goes."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import ale_py  # noqa: F401  (registers the ids that SB3 asks for)
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecFrameStack

import side_by_side as bench
import zoo
import zoo_sb3
from zoo.envs.wrappers.monitor import Monitor
from zoo.training.loop import Loop
from zoo.training.run import Run
from zoo_compiled.machine.programs import Program

ROUNDS, SECONDS = 3, 2.0  # the libraries take turns, as a machine's speed drifts
WIDE = {"agent.hidden": [256, 256], "agent.batch_size": 256}
CASES = {
    "A2C on snake": ("a2c", "snake", {}),
    "PPO on snake": ("ppo", "snake", {}),
    "A2C on CartPole-v1": ("a2c", "CartPole-v1", {}),
    "DDPG on Pendulum-v1": ("ddpg", "Pendulum-v1", {"agent.learning_starts": 300}),
    "DDPG, 256x256": ("ddpg", "Pendulum-v1", {"agent.learning_starts": 300, **WIDE}),
    "A2C on Pong": ("a2c", "atari/pong", {}),
}
PRESETS = {"atari/pong": "standard"}  # the default has a network that SB3 lacks
ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}
Advance = Callable[[], int]  # trains a little, and gives the steps so far


def rate(advance: Advance, seconds: float = SECONDS) -> float:
    first, started = advance(), perf_counter()
    while True:
        steps = advance()
        if (took := perf_counter() - started) >= seconds:
            return (steps - first) / took


class Done(Exception):
    """Ends a run, with what was measured in it."""


def in_a_run(agent: str, env, settings: dict, measure: Callable, preset: str | None = None):
    """What `measure` gives for zoo's whole loop, with its log and without its evaluations."""
    preset = preset or PRESETS.get(env)

    def instead(loop: Loop, *arguments: object) -> None:
        def advance() -> int:
            loop._iterate()
            return loop.run.steps

        while advance() < settings.get("agent.learning_starts", 0):
            pass
        rate(advance, SECONDS / 2)  # the first updates are slow
        raise Done(measure(advance))

    with patch.object(Loop, "_iterate_until", instead), tempfile.TemporaryDirectory() as out:
        arguments = {"run.evaluations": 0, "run.device": "cpu", "run.steps": "100M", **settings}
        try:
            folder = Path(out, "run")
            zoo.train(agent, env, preset=preset, settings=arguments, out=folder, progress=False)
        except Done as done:
            return done.args[0]


class Trunk(BaseFeaturesExtractor):
    """SB3's way to layers that actor and critic share."""

    def __init__(self, space, hidden: list[int], activation: type) -> None:
        super().__init__(space, hidden[-1])
        self.layers = torch.nn.Sequential(*create_mlp(space.shape[0], -1, hidden, activation))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def matched(agent: str, settings: dict, envs: VecEnv):
    """An SB3 model with the same layers, batches and updates. It normalises nothing."""
    names = {
        "a2c": ("n_steps",),
        "ppo": ("n_steps", "batch_size", "n_epochs"),
        "ddpg": ("n_steps", "batch_size", "gradient_steps", "learning_starts"),
    }[agent]
    kind, activation = "MlpPolicy", ACTIVATIONS[settings["activation"]]
    layers = {"net_arch": settings["hidden"], "activation_fn": activation}
    if len(envs.observation_space.shape) == 3:
        kind, layers = "CnnPolicy", {"optimizer_class": RMSpropTFLike}
    elif settings.get("shared_trunk"):
        trunk = {"hidden": settings["hidden"], "activation": activation}
        layers = {"features_extractor_class": Trunk, "features_extractor_kwargs": trunk}
        layers["net_arch"] = []
    arguments = {name: settings[name] for name in names}
    return getattr(sb3, agent.upper())(kind, envs, policy_kwargs=layers, device="cpu", **arguments)


def usual_envs(env: str, count: int) -> list[VecEnv]:
    if env != "atari/pong":
        return [make_vec_env(partial(bench.plain_env, env), count)]
    games = partial(make_atari_env, "PongNoFrameskip-v4", count)
    return [VecFrameStack(games(vec_env_cls=kind), 4) for kind in (None, SubprocVecEnv)]


def at_its_best(models: list, steps: int) -> Callable[[], float]:
    """Measures SB3 with the fastest of these models, on one thread or on two."""

    def measure(model, threads: int, seconds: float = SECONDS) -> float:
        torch.set_num_threads(threads)
        return rate(lambda: model.learn(steps, reset_num_timesteps=False).num_timesteps, seconds)

    for model in models:
        model.learn(400)
    ways = [(model, threads) for model in models for threads in (1, 2)]
    return partial(measure, *max(ways, key=lambda way: measure(*way, SECONDS / 2)))


def profile(advance: Advance) -> dict[str, float]:
    """Each part's fraction of the time."""
    spent: Counter[str] = Counter()

    def timed(part: str, method: Callable) -> Callable:
        def call(*arguments: object, **named: object):
            started = perf_counter()
            result = method(*arguments, **named)
            spent[part] += perf_counter() - started
            return result

        return call

    parts = {
        "env": [(Monitor, "step")],
        "kernels": [(Program, "run")],
    }
    with ExitStack() as stack:
        for part, methods in (parts | {"other": [(Run, "iterate")]}).items():
            for owner, name in methods:
                stack.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        rate(advance)
    whole = spent["other"]
    spent["other"] -= sum(spent[part] for part in parts)
    return {part: spent[part] / whole for part in (*parts, "other") if spent[part]}


def rows(names=CASES) -> Iterator[bench.Row]:
    for name in names:
        agent, env, settings = CASES[name]
        config = zoo.train(agent, env, preset=PRESETS.get(env), settings=settings, dry_run=True)
        preset, count = config["agent"], config["run"]["envs"]
        baselines = {
            "SB3": [matched(agent, preset, envs) for envs in usual_envs(env, count)],
            "SB3 on zoo's `VecEnv`": [matched(agent, preset, zoo_sb3.make_vec_env(env, count))],
        }
        if name == "A2C on snake":
            defaults = sb3.A2C("MlpPolicy", usual_envs(env, 8)[0], device="cpu")
            baselines["SB3's defaults with 8 envs"] = [defaults]
        measures = [at_its_best(models, 400) for models in baselines.values()]
        turns = [
            [in_a_run(agent, env, settings, rate), *(measure() for measure in measures)]
            for _ in range(ROUNDS)
        ]
        zoo_rates, *sb3_rates = zip(*turns, strict=True)
        for (label, models), speeds in zip(baselines.items(), sb3_rates, strict=True):
            yield bench.compared(f"{name}: steps/s", zoo_rates, speeds, label)
            for model in models:
                model.get_env().close()
        fractions = in_a_run(agent, env, settings, profile)
        spent = ", ".join(f"{part} {fraction:.0%}" for part, fraction in fractions.items())
        yield f"{name}: its time", spent, "", ""
