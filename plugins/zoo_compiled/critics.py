"""What the updates of DDPG and SAC share: the critics' step, and then at times the actor's."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from zoo_compiled import losses
from zoo_compiled.batches import Batch
from zoo_compiled.kernels import Call, Floats, flat, zeros
from zoo_compiled.networks import Dense, Gradients, Pass, Preparer
from zoo_compiled.off_policy import Update
from zoo_compiled.optimizers import Optimizer
from zoo_compiled.programs import Helpers, Stage


class Learner:
    """An agent's actor and critics, with the critics' targets and both optimisers."""

    def __init__(self, agent: Any, target_critics: Any) -> None:
        self.agent, self.helpers, networks = agent, Helpers(), agent.policy.networks
        self.actor = Dense(networks.actor)
        self.critics = [Dense(critic) for critic in networks.critics]
        self.target_critics = [Dense(critic) for critic in target_critics]
        self.actor_optimizer = Optimizer(agent.actor_optimizer)
        self.critic_optimizer = Optimizer(agent.critic_optimizer)
        self.width = self.actor.layers[0].inputs
        self.actions = self.critics[0].layers[0].inputs - self.width


class CriticsUpdate(Update):
    def __init__(self, learner: Learner, size: int) -> None:
        work = learner.actor.work + 4 * sum(critic.work for critic in learner.critics)
        super().__init__(size, work, learner.critic_optimizer)
        self.learner, self.settings, self.actor_runs = learner, learner.agent.settings, 0
        prepare = Preparer(learner.agent.policy.inputs, learner.actor.transform)
        self.batch = Batch(size, learner.width, learner.actions, False, prepare)
        self._critics = [Pass(critic, self.batch.inputs) for critic in learner.critics]
        self._gradients = learner.critic_optimizer.new_gradients(len(self.parts))
        by_shard = zip(self.parts, self.totals, self._gradients.shards, strict=True)
        self._by_shard = list(by_shard)
        self._stages: list[Stage] = []

    @abstractmethod
    def q_target(self, part: slice) -> Iterator[Call]: ...

    def lowest_target(self, part: slice) -> Iterator[Call]:
        """Set the TD targets, once the next actions are in the batch."""
        batch = self.batch
        for index, network in enumerate(self.learner.target_critics):
            critic = Pass(network, batch.next_inputs[part])
            yield from critic.forward(slice(None))
            terms = batch.rewards[part], batch.discounts[part], flat(critic.outputs)
            yield losses.td_target(*terms, index == 0, self.targets[part])

    def critic_stages(self, targets: dict[Tensor, Tensor]) -> list[Stage]:
        """Return the critics' step, after which any `targets` follow their parameters."""
        self._stages = self._stages or [
            [task for critic in self.learner.critics for task in critic.transposing()],
            [[*self.q_target(shard[0]), *self._critic_loss(*shard)] for shard in self._by_shard],
        ]
        optimizer = self.learner.critic_optimizer
        return [*self._stages, *optimizer.stages(self._gradients, targets, self.settings.tau)]

    def _critic_loss(self, part: slice, totals: Floats, gradients: Gradients) -> Iterator[Call]:
        targets, weights = self.targets[part], self.batch.weights[part]
        scale, at_values = 1 / (self.size * len(self._critics)), zeros(len(targets))
        for critic in self._critics:
            yield from critic.forward(part)
            values = flat(critic.outputs)[part]
            yield losses.q_error(values, targets, weights, scale, at_values, totals)
            yield from critic.backward(part, at_values[:, None], gradients)

    def begin_steps(self, lr_scale: float) -> bool:
        """Prepare the optimisers, and return True if the actor takes a step too."""
        self.learner.critic_optimizer.begin_step(lr_scale)
        if self.learner.agent.updates % self.settings.policy_delay:
            return False
        self.learner.actor_optimizer.begin_step(lr_scale)
        self.actor_runs += 1
        return True

    def values(self) -> list[Floats]:
        return [flat(critic.outputs) for critic in self._critics]

    def pop_metrics(self, runs: int) -> dict[str, float]:
        totals, learner = self.pop_totals(), self.learner
        metrics = self.critic_metrics(totals, runs)
        if self.actor_runs:
            sums = self.actor_totals(totals) | {
                "actor_grad_norm": learner.actor_optimizer.pop_norms()
            }
            metrics |= {name: total / self.actor_runs for name, total in sums.items()}
        self.actor_runs = 0
        return metrics

    def actor_totals(self, totals: list[float]) -> dict[str, float]:
        return {"actor_loss": totals[losses.ACTOR_LOSS]}
