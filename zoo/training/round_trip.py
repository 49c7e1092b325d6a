"""Refuses, before training, a policy that its own weights file would not bring back."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch

from zoo.envs.wrappers.monitor import Monitor
from zoo.errors import ZooError, one_line
from zoo.policies.weights import Weights
from zoo.protocols.masks import Masks
from zoo.protocols.modes import networks_of
from zoo.protocols.policy import Player, Policy
from zoo.spaces import batch_size, leaves, select
from zoo.storage import archive
from zoo.training.run import Run

ROWS = 16
TOLERANCE = 1e-4  # a backend may lay the weights out otherwise, which changes the rounding


def require_round_trip(run: Run) -> None:
    """Raise `ZooError` unless the policy can be saved and loaded, and then acts as before.

    The policy and the run's random streams are left as they were.
    """
    # Rounding may tip one choice between two actions, so a difference has to show twice.
    for role in run.trainees:
        if not (_survives(run, role, seed=0) or _survives(run, role, seed=1)):
            raise _refusal(run, "a policy that acts differently")


def _survives(run: Run, role: str, seed: int) -> bool:
    policy, batch = run.trainees[role].agent.policy, _real_batch(run, role)
    with _perturbed(policy, seed):
        with run.keeping_rng():
            loaded = _reloaded(run, role)

        def behaviour(actor: Policy) -> list[Any]:
            with run.keeping_rng():  # so that all draw the same from the global generators too
                return _behaviour(actor, *batch, seed)

        expected = behaviour(policy)
        # A policy that does not even repeat itself cannot be compared.
        return _agree(expected, behaviour(loaded)) or not _agree(expected, behaviour(policy))


def _real_batch(run: Run, role: str) -> tuple[Any, Masks | None]:
    """Return observations from the env or the data, with their masks."""
    if isinstance(env := run.envs[role], Monitor):
        observations, masks = env.observation, env.action_masks
        rows = np.arange(env.num_envs) if env.active is None else np.flatnonzero(env.active)
    else:
        assert run.data is not None
        observations, masks, rows = run.data.observations, run.data.action_masks, run.data.rows
    rows = rows[np.arange(ROWS) * len(rows) // ROWS]
    return select(observations, rows), None if masks is None else masks[rows]


@contextmanager
def _perturbed(policy: Policy, seed: int) -> Iterator[None]:
    """Add noise to what will be trained. A new network's outputs are near 0, and hide a change."""
    found = (each for network in networks_of(policy) for each in network.parameters())
    trained = (each for each in found if each.requires_grad and each.is_floating_point())
    originals = {p: p.detach().clone() for p in trained if not torch.nn.parameter.is_lazy(p)}
    generator = torch.Generator().manual_seed(seed)
    try:
        for parameter in originals:
            inputs = max(parameter.shape[1:].numel(), 25)
            noise = torch.rand(parameter.shape, generator=generator).sub_(0.5).mul_(inputs**-0.5)
            parameter.data.add_(noise.to(parameter))
        yield
    finally:
        for parameter, original in originals.items():
            parameter.data.copy_(original)


def _reloaded(run: Run, role: str) -> Policy:
    arrays: archive.Arrays = {}
    content = json.dumps(archive.pack(dict(run.weights().of_role(role)), arrays))
    try:
        loaded = Weights.model_validate(archive.unpack(json.loads(content), arrays)).build()
    except ZooError as error:
        cause = one_line(error.__cause__ or error)[:300].rstrip(". ")
        raise _refusal(run, f"an error ({cause})") from error
    for name, network in vars(run.trainees[role].agent.policy).items():  # devices round differently
        if isinstance(network, torch.nn.Module) and hasattr(loaded, name):
            tensors = [*network.parameters(), *network.buffers()]
            getattr(loaded, name).to(tensors[0].device if tensors else "cpu")
    return loaded


def _behaviour(policy: Policy, observations: Any, masks: Masks | None, seed: int) -> list[Any]:
    """Return the greedy actions, sampled ones and the scores, over two steps if recurrent."""
    policy = copy(policy)
    results: list[Any] = []
    policy.rng = np.random.default_rng(seed)
    player = Player(policy, batch_size(policy.observation_space, observations))
    for _ in range(2 if policy.recurrent_size else 1):
        actor = player.observe(observations, masks)
        for deterministic in True, False:
            actions = actor.act(observations, deterministic)
            results += (part for _, part in leaves(policy.action_space, actions))
        results.append(actor.scores(observations))
    return [each for each in results if each is not None]


def _agree(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, TOLERANCE, TOLERANCE, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def _refusal(run: Run, outcome: str) -> ZooError:
    policy = type(run.agent.policy).__name__
    has_hook = hasattr(run.agent, "policy_class")
    use = "name it as the agent's `policy_class`" if has_hook else "let the agent build that"
    return ZooError(
        f"The weights of {run.config.about.agent} could not be used after training: saving and "
        f"loading them gives {outcome}. A policy is rebuilt from its class and its config, so "
        f"change none of its parts after building it. Build them in a subclass of {policy}, "
        f"pass each setting that it needs to Policy.__init__, and {use}. docs/rl.md has an example."
    )
