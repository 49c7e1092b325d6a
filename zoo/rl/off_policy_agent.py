"""What the agents that learn from a replay buffer have in common."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, TypeVar

import torch
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from zoo.errors import ZooError
from zoo.nn import Descent, Inputs, Layers, ReturnScale, Target, require_memory, training_bytes
from zoo.nn.centres import Centre
from zoo.plugins.registry import lookup
from zoo.protocols.agent import Agent, Buffer, Rows, Setup
from zoo.protocols.mirror import Mirror
from zoo.protocols.policy import Policy
from zoo.recording import defer, recorded, recorder, unchanged
from zoo.rl.losses import importance_weights, q_loss
from zoo.rl.metrics import MetricAverages
from zoo.rl.off_policy import MASKS, NEXT, TransitionCollector
from zoo.rl.schedules import linear, lr_scale
from zoo.settings.model import Count, Schedulable, Settings
from zoo.spaces import is_image
from zoo.state import State

Array = NDArray[Any]
P = TypeVar("P", bound=Policy)


class ReplaySettings(Settings):
    gamma: Schedulable = Field(0.99, ge=0, le=1)
    """The discount."""
    n_steps: int = Field(1, ge=1, le=256)
    """The n of n-step returns: how many rewards are summed before bootstrapping."""
    learning_rate: Schedulable = Field(1e-3, gt=0)
    """The learning rate at the start."""
    schedule: Literal["linear", "constant"] = "linear"
    """Whether learning rates fall to 0 over the step budget, unless they have schedules."""
    tau: Schedulable = Field(0.005, gt=0, le=1)
    """The Polyak coefficient: how far the target networks move in one update."""
    batch_size: Count = Field(256, ge=1, le=2**20)
    """Transitions in each update."""
    gradient_steps: int = Field(1, ge=1)
    """Updates after each step of all the envs."""
    overlap: bool = False
    """Whether a step is learned from during the next one, while any worker processes take it.
    That is faster on several cores, and actions come from a network that is one update older."""
    learning_starts: Count = Field(1000, ge=0)
    """Env steps before the first update."""
    buffer: str = "replay"
    """A name from `zoo list buffers`."""
    buffer_size: Count = Field(1_000_000, ge=1, le=10**8)
    """Transitions that the buffer holds. Checkpoints hold the filled part."""
    priority_alpha: Schedulable = Field(0.6, ge=0, le=1)
    """A row's priority is its TD error to this power, in a prioritised buffer."""
    priority_beta: float = Field(0.4, ge=0, le=1)
    """The initial exponent of a prioritised buffer's importance weights. It rises to 1."""
    normalize_rewards: bool = False
    """Whether the critics learn from rewards that are divided by a running scale of the return."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"
    """How the env's symmetry is used. auto is canonical where it declares one."""


class OffPolicyAgent(Agent):
    """Steps the envs, stores the transitions, and replays some. Write `explore` and `update`."""

    ranges: ClassVar[Mapping[str, str]] = {
        "learning_rate": "1e-4..1e-2:log",
        "gamma": "0.9,0.95,0.98,0.99,0.995,0.999",
        "tau": "0.002..0.3:log",
        "n_steps": "1..5",
    }
    exploring: ClassVar[tuple[Callable[..., Any], ...]] = ()
    """The methods through which `explore` reaches its networks, if those set eval mode themselves.
    That costs nothing in a replay. Once one of them is overridden, the collector sets the mode."""
    targets: Target[Any]

    def __init__(
        self,
        setup: Setup,
        settings: ReplaySettings,
        inputs: Inputs,
        for_env: Callable[[Array], Array],
    ) -> None:
        """`for_env` converts the actions of `explore` to those that the env takes."""
        self.setup, self.settings, self.metrics = setup, settings, MetricAverages()
        self.updates = 0
        self._unstored: Rows = {}  # the last step's, with `overlap`
        mode = setup.mirroring(settings.mirror)["mirror"]
        mirror = setup.mirror if mode == "augment" else None
        self._augmenting = mirror and mirror.by_index(setup.env.single_action_space)
        view = "canonical" if mode == "canonical" else "off"
        self.return_scale: ReturnScale | None = None
        if settings.normalize_rewards:
            kept = getattr(getattr(self, "policy", None), "return_scale", None)
            self.return_scale = (kept or ReturnScale()).to(setup.device)
        self.collector = TransitionCollector(
            setup, inputs, for_env, settings.gamma, settings.n_steps, view, self.return_scale
        )
        self.buffer: Buffer = lookup("buffer", settings.buffer)(settings.buffer_size, setup.rng)
        if self.buffer.needs_single_steps and settings.n_steps > 1:
            raise ZooError(
                f"The buffer '{settings.buffer}' needs single steps. Set agent.n_steps=1, or "
                "agent.buffer=replay."
            )
        self.buffer.connect(self.collector)

    def iterate(self, progress: float) -> Mapping[str, float]:
        def act(observations: Mapping[str, Tensor]) -> Array:
            return self.explore(observations, progress).reshape(self.setup.env.num_envs, -1)

        def learn() -> None:
            rows, self._unstored = self._unstored, {}
            if rows:
                self.buffer.add(rows)
                if self.setup.env.steps >= self.settings.learning_starts:
                    self.replay(progress)

        sets_eval_mode = bool(self.exploring) and unchanged(self, *self.exploring)
        if self.settings.overlap:
            self._unstored = self.collector.collect(act, sets_eval_mode, meanwhile=learn)
        else:
            self._unstored = self.collector.collect(act, sets_eval_mode)
            learn()
        return self.metrics.pop()

    @abstractmethod
    def explore(self, observations: Mapping[str, Tensor], progress: float) -> Array:
        """Return the actions for training: [env, action], or an index for each env."""

    def replay(self, progress: float) -> None:
        size = min(self.settings.batch_size, self.buffer.capacity)
        gathers = recorder.get() and unchanged(self, OWN_SAMPLE)
        for _ in range(self.settings.gradient_steps):
            self.count_update()
            if len(self.buffer) < size:  # each batch has another size, and is not worth recording
                self.update(self.sample(), progress)
            else:
                indices = self.buffer.indices(size) if gathers else None
                self.learn_from(self.sample() if indices is None else indices, progress)

    @recorded
    def learn_from(self, batch: Rows | Tensor, progress: float) -> None:
        """Take an `update` on these rows, or on those at these indices of the buffer."""
        if isinstance(batch, Tensor):
            batch = self._prepared(self.buffer.rows_at(batch))
        self.update(dict(batch), progress)

    def count_update(self) -> None:
        if not self.updates:  # by now any initial weights are loaded
            self.targets.catch_up()
        self.updates += 1

    def sample(self) -> Rows:
        return self._prepared(self.buffer.sample(min(self.settings.batch_size, len(self.buffer))))

    def _prepared(self, rows: Rows) -> Rows:
        if self.return_scale:
            rows = rows | {"rewards": self.return_scale(rows["rewards"])}
        if not self._augmenting:
            return rows
        return half_mirrored(rows, self._augmenting, self.collector.inputs.centres.get(0))

    @abstractmethod
    def update(self, rows: Rows, progress: float) -> None:
        """Learn from one batch, which `self.updates` already counts."""

    def critic_step(
        self, optimizer: Descent, rows: Rows, q_values: Tensor, targets: Tensor, progress: float
    ) -> None:
        """Take a step on `critic_loss`, and record the metrics and any new priorities."""
        weights = self.prioritized(rows, q_values.detach() - targets, progress)
        loss = self.critic_loss(q_values, targets, weights)
        grad_norm = optimizer.step(loss, lr_scale(self.settings.schedule, progress))
        mean_q = q_values.detach().mean()
        self.metrics.add({"critic_loss": loss, "mean_q": mean_q, "grad_norm": grad_norm})

    def critic_loss(self, q_values: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """Return the critics' loss. `q_values` is [critic, row], and the others are [row]."""
        return q_loss(q_values, targets, weights)

    def prioritized(self, rows: Rows, td_errors: Tensor, progress: float) -> Tensor | None:
        """If the buffer is prioritised, give it the batch's errors and return the rows' weights."""
        if "chances" not in rows:
            return None
        self.reprioritize(td_errors)
        return self.importance_weights(rows["chances"], progress)

    def importance_weights(self, chances: Tensor, progress: float) -> Tensor:
        """Return each row's weight in the loss on Q, which undoes prioritised sampling."""
        return importance_weights(chances, linear(self.settings.priority_beta, 1, progress))

    def reprioritize(self, td_errors: Tensor) -> None:
        """Give a prioritised buffer the last batch's TD errors, [critic, row]."""
        priorities = (td_errors.abs().mean(0) + 1e-3) ** self.settings.priority_alpha
        defer(self.buffer.prioritize, priorities)

    @classmethod
    def unused_settings(cls, settings: Any, action_space: spaces.Space[Any]) -> set[str]:
        is_fixed = lookup("buffer", settings.buffer).needs_single_steps
        return {"n_steps"} if is_fixed else set()

    def state_dict(self) -> State:
        return super().state_dict() | {"updates": self.updates, "unstored": self._unstored}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.updates = state["updates"]
        self._unstored = {k: v.to(self.setup.device) for k, v in state.get("unstored", {}).items()}


OWN_SAMPLE = OffPolicyAgent.sample


def half_mirrored(rows: Rows, mirror: Mirror, centre: Centre | None = None) -> Rows:
    """Return the rows with every other one mirrored. `centre` has been taken off their vectors."""
    actions = rows["actions"]
    even = torch.arange(len(actions), device=actions.device) % 2 == 0
    flags = even if actions.is_floating_point() else even[:, None]  # an index is [row, 1]
    mirrored = {"actions": mirror.actions(actions, flags)}
    for prefix in "", NEXT:
        vectors = rows[prefix + "vector"]
        if centre is None:
            mirrored[prefix + "vector"] = mirror.observations(vectors, even)
        else:
            middle, scale = (torch.tensor(each, device=vectors.device) for each in centre)
            raw = mirror.observations(vectors / scale + middle, even)
            mirrored[prefix + "vector"] = ((raw - middle) * scale).float()
        if MASKS in rows:
            mirrored[prefix + MASKS] = mirror.action_masks(rows[prefix + MASKS], even)
    return rows | mirrored


def new_policy(
    setup: Setup, settings: ReplaySettings, kind: type[P], architecture: type[Layers]
) -> P:
    """Build a policy on the run's device, from the settings that `architecture` has too.

    It needs the attributes `inputs` and `networks`. Calling `networks` on what `inputs` gives must
    run all that is trained, so that a run that would not fit in memory can be refused.
    """
    config = settings.model_dump(include=set(architecture.model_fields))
    config |= setup.mirroring(settings.mirror)
    policy = kind(setup.env.single_observation_space, setup.env.single_action_space, **config)
    inputs, networks = (vars(policy)[name].to(setup.device) for name in ("inputs", "networks"))
    _require_room(setup, settings, inputs, networks)
    return policy


def _require_room(setup: Setup, settings: ReplaySettings, inputs: Inputs, model: nn.Module) -> None:
    observations = inputs.tensors(setup.env.observation, setup.device)
    row = {name: part[:1] for name, part in observations.items()}
    row_bytes = 2 * sum(part.nbytes for part in row.values())
    row_bytes += 4 * spaces.flatdim(setup.env.single_action_space) + 8
    # Rows share their images' frames, so a step adds one.
    images = sum(part.nbytes for name, part in row.items() if is_image(inputs.shapes[name]))
    new_frames = images // setup.env.metadata.get("frame_stack", 1)
    stored = settings.buffer_size * (row_bytes - 2 * images + new_frames)
    require_memory(stored, f"agent.buffer_size={settings.buffer_size}", setup.device)

    learning = training_bytes(model, lambda: model(inputs(row)), settings.batch_size)
    batch = settings.batch_size * (row_bytes + sum(8 * part.numel() for part in row.values()))
    what = f"Training these networks with agent.batch_size={settings.batch_size}"
    require_memory(stored + learning + batch, what, setup.device)
