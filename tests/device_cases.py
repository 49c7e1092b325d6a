"""Brief runs that between them take each path on which a tensor has to be on the run's device."""

import time

import pytest
import torch

import toys
import zoo
from runs import SMALL, brief_run
from zoo.plugins.registry import registry
from zoo_actor_critic import A2C


class Cue(toys.Cue):
    """It has snapshots, so a run on it resumes exactly."""

    def snapshot(self):
        return int(self.cue), self.np_random.bit_generator.state

    def restore(self, snapshot):
        self.cue, self.np_random.bit_generator.state = snapshot
        return self.observations[self.cue]


def cue(observations, actions="Discrete"):
    return lambda: Cue(*toys.OBSERVATIONS[observations], *toys.ACTIONS[actions])


GATE, MAZE, CROWD, NIM = "tasks:Gate", "tasks:TMaze", "tasks:Crowd", "tasks:Nim"
PICTURES, STEERED = cue("Dict"), cue("channels last", "Box")
NORMALIZED = {"agent.normalize_observations": True}
SNAKE, SELF_PLAY = {"env.size": 5, "env.time_limit": 10}, {"run.pool_every": 32}
SOCCER = SELF_PLAY | {"env.time_limit": 10}
REFRESHED = {"agent.refreshers": 1, "run.envs": 4}

# By name: the agent, the env and the settings.
FEATURES = {
    "lstm": ("ppo", MAZE, {"agent.recurrent": "lstm"} | NORMALIZED),
    "gru": ("a2c", MAZE, {"agent.recurrent": "gru", "env.time_limit": 3}),
    "masks, ppo": ("ppo", GATE, {}),
    "masks, sil": ("sil", GATE, {}),
    "masks, dqn": ("dqn", GATE, {"agent.buffer": "prioritized"} | NORMALIZED),
    "masks, td3": ("td3", GATE, {}),
    "masks, bc": ("bc", GATE, {}),
    "masks, bcq": ("bcq", GATE, NORMALIZED),
    "masks, cql": ("cql", GATE, {}),
    "masks, gail": ("gail", GATE, {}),
    "team, ppo": ("ppo", CROWD, {"env.masks": True} | NORMALIZED),
    "team, sil": ("sil", CROWD, {}),
    "team, dqn": ("dqn", CROWD, {}),
    "turns": ("ppo", NIM, SELF_PLAY),
    "self-play, ppo": ("ppo", "soccer", SOCCER | {"agent.mirror": "augment"}),
    "self-play, td3": ("td3", "soccer", SOCCER | {"agent.mirror": "augment"}),
    "self-play, sac": ("sac", "soccer", SOCCER | {"agent.buffer": "prioritized"}),
    "mirror, a2c": ("a2c", "snake", SNAKE | {"agent.mirror": "canonical"}),
    "mirror, dqn": ("dqn", "snake", SNAKE | {"agent.mirror": "augment"}),
    "mirror, lider": ("lider", "snake", SNAKE | REFRESHED),
    "rmsprop": ("a2c", "snake", SNAKE | {"env.observation": "board", "agent.optimizer": "rmsprop"}),
    "muon": ("a2c", "Pendulum-v1", {"agent.optimizer": "muon", "agent.hidden": [16, 16]}),
    "bonuses": ("a2c", GATE, {"agent.count_bonus": 0.1, "agent.min_entropy": 0.5}),
    "images, ppo": ("ppo", PICTURES, NORMALIZED),
    "images, sil": ("sil", PICTURES, {}),
    "images, dqn": ("dqn", PICTURES, {}),
    "images, sac": ("sac", STEERED, {}),
    "images, bc": ("bc", PICTURES, {}),
    "images, gail": ("gail", cue("small image"), {}),
    "images, sb3-ppo": ("sb3-ppo", PICTURES, {}),
    "MultiDiscrete": ("ppo", cue("MultiDiscrete", "MultiDiscrete"), {}),
    "MultiBinary": ("a2c", cue("Discrete", "MultiBinary"), {}),
    "Box, bc": ("bc", cue("Box", "Box"), {}),
    "Box, sil": ("sil", cue("Box", "Box"), {}),
    "Box, gail": ("gail", cue("Box", "Box"), {}),
}
AGENTS = [entry.name for entry in registry().entries("agent")]
each_case = pytest.mark.parametrize("case", [*AGENTS, *FEATURES])


def brief_case(case, device):
    """Return the agent, the env, and the arguments for 96 steps of an agent or a feature."""
    if case in AGENTS:
        return case, *brief_run(case, device)
    agent, env, given = FEATURES[case]
    kind = zoo.lookup("agent", agent)
    settings = {f"agent.{k}": v for k, v in SMALL.items() if k in kind.Settings.model_fields}
    settings |= {"run.envs": 2, "run.evaluations": 2, "run.eval_episodes": 1, "run.device": device}
    data = zoo.rollouts(env, "random", episodes=8) if kind.needs_data else None
    return agent, env, {"steps": 96, "settings": settings | given, "data": data, "progress": False}


class Greedy(A2C):
    """It holds 35% of the GPU's memory, so two of it fit."""

    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        if setup.device != "cpu":
            size = int(0.35 * torch.cuda.mem_get_info(setup.device)[1])
            self.ballast = torch.empty(size, dtype=torch.uint8, device=setup.device)

    def iterate(self, progress):
        time.sleep(0.2)  # so that the runs overlap
        return super().iterate(progress)
