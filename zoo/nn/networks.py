"""The settings that give a network its shape, and the networks that value-based agents share."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Annotated, Any, Generic, Literal, TypeVar

import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor, nn

from zoo.nn.features import Features, takes_parts
from zoo.nn.inputs import Inputs
from zoo.nn.moments import EPSILON
from zoo.nn.parts import VECTOR
from zoo.settings.model import Settings

M = TypeVar("M", bound=nn.Module)


class Layers(Settings):
    """Settings that a weights file records, as its network is built from them."""

    network: str = "auto"
    """A name from `zoo list networks`, module:Name, or auto to go by the observation's shape."""
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field([64, 64], max_length=16)
    """The width of each dense layer."""
    activation: Literal["relu", "tanh", "silu", "layernorm-relu"] = "relu"
    """The activation after each dense layer. layernorm-relu first standardises its outputs."""
    normalize_observations: bool = False
    """Whether inputs are standardised by running statistics, and grids channel by channel."""
    image_size: int = Field(default=0, ge=0)
    """Larger images shrink to about this side, or with 0 keep theirs. New runs on images get 84."""

    def inputs_for(self, space: Space[Any]) -> Inputs:
        return Inputs(space, self.normalize_observations, image_size=self.image_size)


class InputSettings(Layers):
    """`Layers`, with all the settings of `Inputs`."""

    normalize_pictures: bool = False
    """Whether each pixel is standardised too, which removes a static background."""
    observation_epsilon: float = Field(default=EPSILON, ge=1e-30, le=1e30)
    """Is added to each vector entry's variance. A large one keeps quiet entries small."""
    observation_limit: float | None = Field(default=None, gt=0)
    """If set, a vector entry's scale is raised until no standardised value so far exceeds this."""

    def inputs_for(self, space: Space[Any]) -> Inputs:
        switches = self.normalize_observations, self.normalize_pictures
        scales = self.observation_epsilon, self.observation_limit
        return Inputs(space, *switches, *scales, self.image_size)


class Network(nn.Module):
    """Maps the output of `Inputs`, plus (batch, extra) such as actions, to (batch, outputs).

    The extra numbers join a vector at the input, and otherwise the network's features. The outputs
    start near 0, as in Lillicrap et al. (2016).
    """

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], outputs: int, layers: Layers, extra: int = 0
    ) -> None:
        super().__init__()
        name, dense = layers.network, (layers.hidden, layers.activation)
        joins_at_input = extra and set(shapes) == {VECTOR} and not takes_parts(name)
        self.encoder = None if joins_at_input else Features(shapes, name, *dense)
        width = self.encoder.size if self.encoder else shapes[VECTOR][0]
        joint = {VECTOR: (width + extra,)}
        self.trunk = Features(joint, "mlp" if self.encoder else name, *dense) if extra else None
        self.head = nn.Linear(self.trunk.size if self.trunk else width, outputs)
        nn.init.uniform_(self.head.weight, -3e-3, 3e-3)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Mapping[str, Tensor], *extra: Tensor) -> Tensor:
        features = self.encoder(inputs) if self.encoder else inputs[VECTOR]
        if self.trunk:
            features = self.trunk({VECTOR: torch.cat([features, *extra], 1)})
        outputs: Tensor = self.head(features)
        return outputs


class ActorAndCritics(nn.Module):
    """An actor with `outputs`, and critics of continuous actions that have `actions` entries."""

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        outputs: int,
        actions: int,
        critics: int,
        layers: Layers,
    ) -> None:
        super().__init__()
        self._actions = actions
        self.actor = nn.Sequential(*Network(shapes, outputs, layers).children())
        self.critics = nn.ModuleList(Network(shapes, 1, layers, actions) for _ in range(critics))

    def q_values(self, observations: Mapping[str, Tensor], actions: Tensor) -> Tensor:
        """Return each critic's Q(s, a), as [critic, row]."""
        values = [critic(observations, actions).T for critic in self.critics]
        return torch.cat(values) if len(values) > 1 else values[0]

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Return each critic's value of the actor's greedy action."""
        return self.q_values(observations, self.actor(observations)[:, : self._actions].tanh())


class Target(Generic[M]):
    """Holds a target network: a copy that trails the online network. Checkpoints include it.

    It is in eval mode, so it has no dropout, and batch norm uses the statistics that it follows.
    """

    def __init__(self, online: M) -> None:
        self._online, self.network = online, deepcopy(online).requires_grad_(False)
        self.network.eval()
        self._target_parameters: list[Tensor] = list(self.network.parameters())
        self._online_parameters: list[Tensor] = list(online.parameters())
        pairs = zip(self.network.modules(), online.modules(), strict=True)
        self._with_buffers = [pair for pair in pairs if pair[0]._buffers]

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """Move the target's parameters and buffers the fraction `tau` towards the online ones."""
        torch._foreach_lerp_(self._target_parameters, self._online_parameters, tau)
        for target, online in self._with_buffers:
            for name, new in online._buffers.items():  # a layer may replace its buffers
                old = target._buffers.get(name)
                if new is None:
                    continue
                if old is None or (old.shape, old.dtype) != (new.shape, new.dtype):
                    setattr(target, name, new.clone())
                else:
                    old.copy_(_followed(old, new, tau))

    def catch_up(self) -> None:
        """Copy the online network. Call it at the first update, after initial weights load."""
        self.load_state_dict(self._online.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return self.network.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state)


def _followed(old: Tensor, new: Tensor, tau: float) -> Tensor:
    """Return a target's next buffer. What has no average, such as a count, is copied."""
    if not new.is_floating_point():
        return new
    return torch.where(old.isfinite() & new.isfinite(), old.lerp(new, tau), new)
