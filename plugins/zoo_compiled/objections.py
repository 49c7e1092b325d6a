"""Finds anything about an agent that the compiled backend would skip or get wrong."""

import inspect
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

import zoo
from zoo import rl
from zoo.nn import Descent, Features, Inputs, Layers, NormalizedReLU, depends_on_mode
from zoo_actor_critic import A2C, PPO
from zoo_compiled.modules import has_global_hooks, has_hooks, leaves
from zoo_compiled.sources import change_in, defining_module, patch_of_torch, recorded
from zoo_ddpg import DDPG
from zoo_dqn import DQN
from zoo_sac import SAC, Temperature

Covered = A2C | DDPG | SAC | DQN
Objections = Iterator[str | None]

OF_TORCH = nn.Sequential, nn.ModuleDict, nn.Linear, nn.ReLU, nn.Tanh, nn.SiLU
ACTIVATIONS = nn.ReLU, nn.Tanh, nn.SiLU, NormalizedReLU
TRAINED = nn.Linear, rl.Gaussian, Temperature
# The methods whose work the backend does, or which decide what it is asked to do.
OF_A2C = (
    *("collect", "learn", "rows", "store", "sample", "update"),
    *("loss", "policy_loss", "value_loss", "policy_change", "diagnostics"),
)
OF_REPLAY = "replay", "sample", "update", "prioritized", "q_target", "critic_loss"
OF_DDPG = *OF_REPLAY, "greedy_actions", "actor_loss"
OF_SAC = *OF_REPLAY, "actor_outputs", "sample_actions", "actor_loss", "temperature_loss"
OF_DQN = *OF_REPLAY, "q_values"
PARAMETERS = {"parameters", "named_parameters", "parameters_to_vector", "grad"}
OF_OPTIMIZERS = "step", "_orthogonalised"
OF_RL = (
    *("approx_kl", "clip_fraction", "clipped_surrogate", "masked", "policy_gradient_loss"),
    *("q_loss", "smoothed_actions", "squashed_gaussian", "standardize", "td_target"),
)


def objections_to(agent: zoo.Agent) -> Objections:
    """Yield each reason why the backend cannot stand in, with None for each test that passes."""
    if isinstance(agent, A2C):
        yield from _to_a2c(agent)
    elif isinstance(agent, DDPG) and agent.is_discrete:
        yield "it has a Gumbel-softmax actor"
    elif isinstance(agent, DDPG):
        yield from _to_agent(agent, DDPG, OF_DDPG)
        yield change_in(agent.policy, "forward")
        targets = agent.targets.network
        yield from _to_actor_and_critics(agent, targets.actor, *targets.critics)
    elif isinstance(agent, SAC):
        yield from _to_agent(agent, SAC, OF_SAC)
        yield from _to_actor_and_critics(agent, *agent.targets.network)
        yield change_in(agent.temperature, "forward")
        yield from _to_hooks(agent.temperature)
        yield from _to_adam(agent.temperature_optimizer, agent.temperature)
    elif isinstance(agent, DQN):
        yield from _to_dqn(agent)
    else:
        yield "it is not based on A2C, PPO, DDPG, TD3, SAC or DQN"


def _to_a2c(agent: A2C) -> Objections:
    network = agent.policy.network
    yield from _to_agent(agent, PPO if isinstance(agent, PPO) else A2C, OF_A2C)
    if agent.settings.recurrent:
        yield "its network is recurrent"
    yield from _to_inputs(network.inputs, agent.settings)
    yield change_in(network, "forward", "features", "values")
    yield change_in(network.distribution, "sample", "log_prob_and_entropy")
    yield change_in(agent.collector, "collect") or change_in(agent.buffer, "add", "sample")
    if type(agent.buffer).__module__ == "zoo_buffers.replay":
        yield "it samples its rollouts with replacement"
    if agent.buffer.capacity != agent.settings.n_steps * agent.on_policy_envs():
        yield "its buffer does not hold exactly one rollout"
    if len(agent.regularizers) != (agent.settings.min_entropy is not None):
        yield "it has a regulariser of its own"
    yield from (change_in(regularizer, "__call__") for regularizer in agent.regularizers)
    for trunk, head in (network.trunk, network.actor), (network.critic_trunk, network.critic):
        yield from _to_layers(trunk or network.trunk, head)
    yield from _to_hooks(network)
    yield from _to_optimizer(agent.optimizer, network)


def _to_actor_and_critics(agent: DDPG | SAC, *targets: nn.Module) -> Objections:
    networks = agent.policy.networks
    yield from _to_replay(agent)
    yield change_in(networks, "q_values")
    for part in networks.actor, *networks.critics, *targets:
        yield from _to_layers(part)
    if len({type(leaves(part)[0]) for part in (networks.actor, *networks.critics)}) > 1:
        yield "its actor and its critics transform their inputs differently"
    yield from _to_adam(agent.actor_optimizer, networks.actor)
    yield from _to_optimizer(agent.critic_optimizer, networks.critics)


def _to_dqn(agent: DQN) -> Objections:
    yield from _to_agent(agent, DQN, OF_DQN)
    yield from _to_replay(agent)
    for network in agent.policy.networks, agent.targets.network:
        yield change_in(network, "forward")
        for stream in filter(None, (network.advantages, network.value)):
            yield from _to_layers(network.trunk, stream)
    yield from _to_adam(agent.optimizer, agent.policy.networks)


def _to_replay(agent: DDPG | SAC | DQN) -> Objections:
    yield from _to_inputs(agent.policy.inputs, agent.settings)
    yield change_in(agent.targets, "follow") or change_in(rl.Transitions, "from_rows")
    yield from _to_hooks(agent.policy.networks)
    yield from _to_hooks(agent.targets.network)
    if {*agent.targets.network.parameters()} & {*agent.policy.networks.parameters()}:
        yield "its target network shares parameters with the online one"


def _to_adam(descent: Descent, network: nn.Module) -> Objections:
    yield from _to_optimizer(descent, network)
    if type(descent.optimizer).__name__ != "Adam":
        yield "its optimiser is not Adam"


def _to_agent(agent: Covered, base: type, methods: tuple[str, ...]) -> Objections:
    if agent.setup.device != "cpu":
        yield f"it trains on {agent.setup.device}"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
        yield "NUMBA_DISABLE_JIT is set"
    for name in methods:
        if getattr(type(agent), name) is not getattr(base, name):
            yield f"{type(agent).__name__} overrides {name}"
    yield change_in(agent, "iterate", *methods) or change_in(rl, *OF_RL) or patch_of_torch()
    # The kernels keep weights transposed, on which `view` fails, and they fill in no `grad`.
    for variant in (each for each in type(agent).__mro__ if each.__module__ not in recorded()):
        for method in filter(inspect.isfunction, vars(variant).values()):
            if issubclass(variant, Covered) and {*method.__code__.co_names} & PARAMETERS:
                yield f"{method.__qualname__} works on the parameters"


def _to_inputs(inputs: Inputs, settings: Layers) -> Objections:
    if set(inputs.shapes) != {"vector"}:
        yield "its observations hold images or boards"
    name = settings.network
    if name.casefold() != "auto" and not getattr(zoo.lookup("network", name), "is_dense", False):
        yield f"the network '{name}' is not known to be dense"
    yield from (change_in(each, "forward") for each in (inputs, inputs.moments) if each)


def _to_layers(*parts: nn.Module) -> Objections:
    """Require an optional fixed transform, and then linear layers with activations in between."""
    for module in (module for part in parts for module in part.modules()):
        if type(module) not in OF_TORCH and not hasattr(module, "on_array"):
            yield change_in(module, "forward")
        elif not _has_its_own_forward(module):
            yield f"{type(module).__name__}.forward has been replaced"
        if isinstance(module, Features) and len(module.parts) != 1:
            yield "its network has several branches"
    chain: list[Any] = [leaf for part in parts for leaf in leaves(part)]
    if hasattr(chain[0], "on_array") and not list(chain[0].parameters()):
        transform = chain.pop(0)
        if depends_on_mode(transform):
            yield f"{type(transform).__name__} depends on training mode"
    are_linear = all(isinstance(each, nn.Linear) and each.bias is not None for each in chain[::2])
    if not (len(chain) % 2 and are_linear and {*map(type, chain[1::2])} <= {*ACTIVATIONS}):
        yield "its network is not a chain of dense layers"


def _has_its_own_forward(module: nn.Module) -> bool:
    """Return True if `forward` stands beside the layer's `on_array`, or else in torch's class."""
    forward = module.forward
    if forward == nn.Module.forward.__get__(module):  # a container, which has none
        return True
    if twin := getattr(module, "on_array", None):
        return defining_module(forward) == defining_module(twin)
    owner = getattr(forward, "__qualname__", "").partition(".")[0]
    return defining_module(forward) == type(module).__module__ and owner == type(module).__name__


def _to_hooks(network: nn.Module) -> Objections:
    if has_global_hooks() or any(map(has_hooks, network.modules())):
        yield "its network has hooks"
    if any(p.dtype != torch.float32 for p in network.parameters()):
        yield "its parameters are not float32"


def _to_optimizer(descent: Descent, network: nn.Module) -> Objections:
    yield change_in(descent, "step", "apply")
    rule = descent.optimizer
    if type(rule).__name__ != "RMSpropTFLike":
        yield change_in(rule, *(name for name in OF_OPTIMIZERS if hasattr(rule, name)))
    elif any(rule.defaults[key] for key in ("momentum", "centered", "weight_decay")) or any(
        group[key] != value
        for group in rule.param_groups
        for key, value in rule.defaults.items()
        if key != "lr"
    ):
        yield "its RMSprop has other options"
    for _, name, _ in descent.own_options():
        yield f"it sets {name} in param_groups"
    layers = (each for each in network.modules() if isinstance(each, TRAINED))
    known = {parameter for layer in layers for parameter in layer.parameters()}
    trained = {parameter for parameter in descent.parameters if parameter.requires_grad}
    if not trained == known == set(network.parameters()):
        yield "it trains other parameters than those of its layers"
    if len(list(network.named_parameters(remove_duplicate=False))) != len(known):
        yield "its layers share parameters"
