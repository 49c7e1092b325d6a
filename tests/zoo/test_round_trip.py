"""A policy that its own weights would not bring back is refused before training."""

from pathlib import Path

import pytest
import torch
from torch import nn

import zoo
from runs import brief_run, outcome
from zoo.nn import Layers, Network
from zoo.training import opening
from zoo_sac import SAC, SACPolicy


def train(parent, agent=None, out="run", **settings):
    env, arguments = brief_run(parent, "cpu")
    arguments["settings"] |= settings
    return zoo.train(agent or parent, env, out=out, **arguments)


def changed(parent, change):
    class Changed(zoo.lookup("agent", parent)):
        def __init__(self, setup, settings):
            super().__init__(setup, settings)
            change(self.policy)

    return Changed


def wide_critics(policy):
    shapes, layers = policy.inputs.shapes, Layers(hidden=[24, 24])
    policy.networks.critics = nn.ModuleList(Network(shapes, 1, layers, 1) for _ in range(2))


def with_activation(layers, activation):
    layers.parts["vector"][1] = activation


def adapted(policy):
    """Add a layer that starts at zero, in an attribute that loading ignores."""
    policy.adapter = adapter = nn.Linear(3, 3)
    nn.init.zeros_(adapter.weight), nn.init.zeros_(adapter.bias)
    policy.network.actor.register_forward_hook(lambda _, __, outputs: outputs + adapter(outputs))


@pytest.mark.parametrize(
    ("parent", "change", "outcome"),
    [
        ("sac", wide_critics, "an error"),
        ("td3", lambda policy: policy.networks.critics.pop(1), "an error"),
        ("ppo", lambda policy: policy.network.trunk.parts.vector.append(nn.LayerNorm(8)), "error"),
        ("ppo", lambda policy: policy.config.update(depth=3), "an error"),
        ("ppo", adapted, "acts differently"),
        ("a2c", lambda policy: with_activation(policy.network.trunk, nn.Softsign()), "differently"),
        (
            "td3",
            lambda policy: with_activation(policy.networks.actor.encoder, nn.GELU()),
            "differently",
        ),
        ("bc", lambda policy: with_activation(policy.actor.encoder, nn.LeakyReLU()), "differently"),
        ("sac", lambda policy: setattr(policy, "log_std_range", (-5, -2)), "acts differently"),
    ],
)
def test_a_change_that_loading_would_lose_is_refused_and_nothing_is_written(
    parent, change, outcome
):
    with pytest.raises(zoo.ZooError, match=f"{outcome}.*subclass of.*policy_class"):
        train(parent, changed(parent, change))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda policy: nn.init.ones_(policy.network.actor.weight),
        lambda policy: policy.network.trunk.parts.vector.append(nn.Dropout()),
        lambda policy: with_activation(policy.network.critic_trunk, nn.GELU()),
    ],
)
def test_a_change_that_leaves_the_loaded_policy_acting_alike_is_accepted(change):
    assert train("ppo", changed("ppo", change))["status"] == "finished"


class WidePolicy(SACPolicy):
    def build(self, arch):
        super().build(arch)
        wide_critics(self)


class Wide(SAC):
    policy_class = WidePolicy


def test_the_fix_that_the_refusal_names_works():
    train("sac", Wide)
    critic = zoo.load("run", imports=[WidePolicy, "zoo.testing.probe"]).networks.critics[0]
    assert critic.head.in_features == 24


def test_a_network_that_keeps_random_numbers_out_of_its_state_is_refused(plug):
    class Projection(nn.Module):
        def __init__(self, shape, hidden, activation):
            super().__init__()
            self.matrix = torch.randn(shape[0], 8)

        def forward(self, rows):
            return rows @ self.matrix

    plug(network={"projection": Projection})
    with pytest.raises(zoo.ZooError, match="acts differently"):
        train("dqn", **{"agent.network": "projection"})


@pytest.mark.parametrize("agent", ["ppo", "sac", "cql", "sb3-ppo"])
def test_the_check_changes_nothing_in_a_run(monkeypatch, agent):
    train(agent, out="checked")
    monkeypatch.setattr(opening, "require_round_trip", lambda run: None)
    train(agent, out="unchecked")
    assert outcome("checked") == outcome("unchecked")
