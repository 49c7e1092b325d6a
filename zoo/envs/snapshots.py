"""Carries an env's snapshots through the wrappers and the vectorising that zoo adds."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import VectorWrapper

from zoo.envs.masking import WithMasks
from zoo.protocols.capabilities import Snapshots
from zoo.spaces import stack

Env = gymnasium.Env[Any, Any]

# Any other wrapper may hold state that a snapshot would miss, so it ends the capability.
KNOWN_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.FrameStackObservation,
    wrappers.FlattenObservation,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    WithMasks,
)


def can_snapshot(env: Env) -> bool:
    while isinstance(env, gymnasium.Wrapper) and type(env) in KNOWN_WRAPPERS:
        env = env.env
    return isinstance(env, Snapshots)


def _snapshot(env: Any) -> Any:
    match env:
        case Snapshots():
            return env.snapshot()
        case wrappers.TimeLimit():
            return {"env": _snapshot(env.env), "steps": env._elapsed_steps}
        case wrappers.FrameStackObservation():
            return {"env": _snapshot(env.env), "frames": deepcopy(list(env.obs_queue))}
        case WithMasks():
            return {"env": _snapshot(env.env), "mask": env.mask.copy()}
    return _snapshot(env.env)


def _restore(env: Any, snapshot: Any) -> Any:
    match env:
        case Snapshots():
            return env.restore(snapshot)
        case wrappers.TimeLimit():
            env._elapsed_steps = snapshot["steps"]
            return _restore(env.env, snapshot["env"])
        case wrappers.FrameStackObservation():
            _restore(env.env, snapshot["env"])
            env.obs_queue.extend(deepcopy(snapshot["frames"]))
            return stack(env.env.observation_space, snapshot["frames"])
        case WithMasks():
            env.mask = snapshot["mask"].copy()
            return _restore(env.env, snapshot["env"])
        case wrappers.FlattenObservation():
            return env.observation(_restore(env.env, snapshot))
    return _restore(env.env, snapshot)


class WithSnapshots(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Offers the snapshots of the env beneath known wrappers, with those wrappers' state."""

    def __init__(self, env: Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.wanted: Any = None

    def snapshot(self) -> Any:
        return _snapshot(self.env)

    def restore(self, snapshot: Any) -> Any:
        return _restore(self.env, snapshot)

    def __getattr__(self, name: str) -> Any:
        if name != "action_masks":
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def restore_wanted(self) -> Any:
        """Restore `wanted`. A vector env can set a value per env, but cannot pass one in a call."""
        return self.restore(self.wanted)

    def reseed_wanted(self) -> None:
        """Seed `np_random` with `wanted`, and call `reseed(seed)` if the env has that method."""
        game: Any = getattr(self.unwrapped, "game", None)  # a game's PettingZoo env
        reseed_env = getattr(self.unwrapped, "reseed", None) or getattr(game, "reseed", None)
        if self.wanted is not None:
            self.unwrapped.np_random = np.random.default_rng(self.wanted)
            if reseed_env:
                reseed_env(self.wanted)


class VectorWithSnapshots(VectorWrapper):
    """Offers the snapshots of vectorised `WithSnapshots` envs."""

    env: Any  # a `VectorEnv` with `call` and `set_attr`

    def snapshot(self) -> list[Any]:
        return list(self.env.call("snapshot"))

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        wanted = self.snapshot()
        chosen = range(self.num_envs) if indices is None else indices
        for index, snapshot in zip(chosen, snapshots, strict=True):
            wanted[index] = snapshot
        self.env.set_attr("wanted", wanted)
        return stack(self.single_observation_space, self.env.call("restore_wanted"))

    def reseed(self, index: int, seed: int) -> None:
        self.env.set_attr("wanted", [seed if i == index else None for i in range(self.num_envs)])
        self.env.call("reseed_wanted")


def reseed(vector: Any, index: int, seed: int) -> None:
    """Reseed one env of a vector env, or do nothing if the vector env has no `reseed`."""
    while not hasattr(vector, "reseed") and isinstance(vector, VectorWrapper):
        vector = vector.env
    if hasattr(vector, "reseed"):
        vector.reseed(index, seed)
