"""The compiled backend against the torch agents, and when each of them is chosen."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import zoo
import zoo_actor_critic
from runs import agent_on, logged, outcome, quick, resumes_exactly
from zoo import rl
from zoo.storage import archive
from zoo.training.backends import attach_backend
from zoo_actor_critic import A2C, PPO
from zoo_compiled import rollouts, sources, whole_rollouts
from zoo_ddpg import TD3
from zoo_gym.batch import CartPole
from zoo_sac import SAC
from zoo_snake.network import Focus

SNAKE = {"network": "snake", "shared_trunk": True, "activation": "relu", "hidden": [24, 40]}
EARLY = {"learning_starts": 0, "batch_size": 48, "hidden": [64, 48], "gradient_steps": 2}
NORMALIZED = {"normalize_observations": True, "observation_epsilon": 0.5}
MUON = {"critic_optimizer": "muon", "critic_learning_rate": 5e-3, "tau": 0.5}
PLAIN = {"double": False, "dueling": False}
CASES = {
    "a2c": ("a2c", "CartPole-v1", {"normalize_observations": True, "normalize_rewards": True}),
    "muon": ("a2c", "snake", SNAKE | {"optimizer": "muon", "min_entropy": 2, "ent_coef": 0.1}),
    "rmsprop": ("a2c", "Pendulum-v1", {"optimizer": "rmsprop", "ent_coef": 0.1, "min_entropy": 3}),
    "no layers": ("a2c", "CartPole-v1", {"hidden": [], "shared_trunk": True, "max_grad_norm": 0}),
    "ppo": ("ppo", "Pendulum-v1", {"batch_size": 100, "activation": "silu", "clip_range": 0.01}),
    "one batch": ("ppo", "FrozenLake-v1", {"n_steps": 8, "critic_learning_rate": 3e-3}),
    "masks": ("ppo", "tasks:Gate", {"ent_coef": 0.1}),
    "team": ("ppo", "tasks:Crowd", {"n_steps": 16, "normalize_observations": True}),
    "mirror": ("ppo", "soccer", {"n_steps": 16, "network": "soccer", "mirror": "canonical"}),
    "ddpg": ("ddpg", "Pendulum-v1", EARLY | {"normalize_observations": True, "n_steps": 2}),
    "td3": ("td3", "soccer", EARLY | {"network": "soccer", "saturation_coef": 1}),
    "td3, muon": ("td3", "soccer", EARLY | MUON),
    "prioritized": ("td3", "Pendulum-v1", EARLY | {"buffer": "prioritized", "activation": "tanh"}),
    "sac": ("sac", "Pendulum-v1", EARLY | {"normalize_observations": True, "temperature": 0.3}),
    "layer norm": ("sac", "Pendulum-v1", EARLY | NORMALIZED | {"activation": "layernorm-relu"}),
    "sac, muon": ("sac", "soccer", EARLY | MUON),
    "delayed": ("sac", "soccer", EARLY | {"network": "soccer", "policy_delay": 2, "critics": 3}),
    "sac, augmented": ("sac", "soccer", EARLY | {"mirror": "augment", "buffer": "prioritized"}),
    "dqn": ("dqn", "CartPole-v1", EARLY | {"normalize_observations": True, "n_steps": 2}),
    "dqn, masked": ("dqn", "tasks:Gate", EARLY | {"hidden": [32], "buffer": "prioritized"}),
    "dqn, gathered": ("dqn", "tasks:Gate", EARLY | {"max_grad_norm": 0.01, "tau": 0.5}),
    "dqn, augmented": ("dqn", "snake", EARLY | {"mirror": "augment", "network": "snake"}),
    "plain dqn": ("dqn", "snake", EARLY | PLAIN | {"target_update_interval": 3, "tau": 1}),
}


def arrays_of(state):
    archive.pack(state, arrays := {})
    return arrays


def iterated(backend, name, env, settings):
    agent = agent_on(name, env, 16, **settings)
    attach_backend(agent, name, backend)
    metrics = [
        agent.iterate(t / 10) for t in range(1, 5 if isinstance(agent, rl.OffPolicyAgent) else 3)
    ]
    return metrics, arrays_of(agent.state_dict())


@pytest.mark.parametrize("case", CASES)
def test_whole_iterations_give_the_metrics_and_the_state_that_autograd_does(case):
    (metrics, state), (compiled_metrics, compiled_state) = (
        iterated(backend, *CASES[case]) for backend in ("torch", "compiled")
    )
    assert metrics[-1]
    for expected, actual in zip(metrics, compiled_metrics, strict=True):
        assert actual == pytest.approx(expected, rel=2e-3, abs=1e-5)
    state.pop("buffer.deck", None)  # the rows that no batch took, which the next rollout drops
    for name, array in state.items():
        tolerance = 2e-3 * abs(array.astype(float)).max(initial=0) + 1e-7
        assert compiled_state[name] == pytest.approx(array, abs=tolerance), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "steps", "more"),
    [
        ("a2c", "snake", 50_000, {}),
        ("lider", "snake", 20_000, {}),
        ("ppo", "CartPole-v1", 20_000, {}),
        ("td3", "Pendulum-v1", 1600, {"agent.hidden": [128, 128]}),
        ("ppo", "snake", 600, {"env.observation": "pixels", "agent.network": "cnn", "run.envs": 8}),
    ],
)
def test_the_weights_are_the_same_on_any_number_of_threads(agent, env, steps, more):
    for threads in 1, 3:
        settings = more | {"run.threads": threads, "run.evaluations": 0}
        zoo.train(agent, env, steps=steps, settings=settings, out=str(threads), progress=False)
    assert outcome("1") == outcome("3")


@pytest.mark.slow
@pytest.mark.parametrize("backends", [("torch", "compiled"), ("compiled", "torch")])
@pytest.mark.parametrize(
    ("agent", "env", "more"),
    [
        ("a2c", "snake", {"env.size": 6, "agent.learning_rate": 1e-3}),
        ("a2c", "CartPole-v1", {"agent.optimizer": "rmsprop"}),
        ("td3", "Pendulum-v1", {"agent.learning_starts": 200, "agent.learning_rate": 1e-4}),
    ],
)
def test_either_backend_resumes_the_others_run(stop_at, agent, env, more, backends):
    settings = more | {"run.backend": backends[0], "run.evaluations": 0}
    quick(agent, env, 320, "whole", settings=settings)
    with stop_at(256):
        quick(agent, env, 320, "mixed", settings=settings, time="1h")
    assert zoo.resume("mixed", backend=backends[1], progress=False)["backend"] == backends[1]
    whole, mixed = (arrays_of(zoo.load(run).state_dict()) for run in ("whole", "mixed"))
    for name, array in whole.items():
        assert mixed[name] == pytest.approx(array, abs=1e-4)


@pytest.mark.parametrize(
    ("agent", "env", "more"),
    [
        ("a2c", "CartPole-v1", {"env.time_limit": 20}),
        ("ppo", "CartPole-v1", {"run.envs": 33, "agent.batch_size": 100}),
        ("ppo", "Pendulum-v1", {"env.time_limit": 9, "agent.log_std_init": 1}),
    ],
)
def test_a_rollout_in_one_program_is_the_one_that_is_played_step_by_step(
    monkeypatch, agent, env, more
):
    settings = more | {"run.episodes_per_point": 3, "agent.n_steps": 16}
    with monkeypatch.context() as patch:
        patch.delattr(rollouts.Rollouts, "choose")
        quick(agent, env, 1500, "whole", settings=settings)
    monkeypatch.setattr(whole_rollouts, "LONGEST", 0)
    quick(agent, env, 1500, "by step", settings=settings)
    whole, by_step = (logged(run, "episodes") for run in ("whole", "by step"))
    assert [row["steps"] for row in whole] == [row["steps"] for row in by_step]
    for row, expected in zip(whole, by_step, strict=True):
        assert row["metrics"] == pytest.approx(expected["metrics"], rel=1e-4)


def test_a_patch_of_a_batched_envs_step_is_kept(monkeypatch):
    def paying_double(env, actions, step=CartPole.step):
        observations, rewards, *rest = step(env, actions)
        return observations, 2 * rewards, *rest

    monkeypatch.setattr(CartPole, "step", paying_double)
    run = quick("ppo", "CartPole-v1", 400, settings={"run.episodes_per_point": 1})
    episode = logged(run["run"], "episodes")[0]["metrics"]
    assert (run["backend"], episode["return"]) == ("compiled", 2 * episode["steps"])


class OwnLoss(PPO):
    def policy_loss(self, batch, log_probs, advantages):
        return -log_probs.mean()


class Unclipped(PPO):
    policy_loss = A2C.policy_loss


class OwnTarget(TD3):
    def q_target(self, batch):
        return batch.rewards


class OwnAdvantages(PPO):
    def advantages(self, rewards, values, next_values, ended):
        return 0 * rewards


def changed_by(change):
    class Changed(PPO):
        def __init__(self, setup, settings):
            super().__init__(setup, settings)
            change(self, self.policy.network)

    return Changed


def set_in_groups(descent, **options):
    for group in descent.optimizer.param_groups:
        group.update(options)


after_accumulating = torch.Tensor.register_post_accumulate_grad_hook


def _own_optimizer(agent, network):
    agent.optimizer = zoo.nn.Descent((network.parameters(), 0.1), optimizer=torch.optim.SGD)


@pytest.mark.parametrize(
    ("agent", "settings", "reason"),
    [
        (OwnLoss, {}, "OwnLoss overrides policy_loss"),
        (Unclipped, {}, "Unclipped overrides policy_loss"),
        (OwnTarget, {}, "OwnTarget overrides q_target"),
        ("ppo", {"agent.recurrent": "gru"}, "recurrent"),
        ("ppo", {"agent.network": "mine"}, "'mine' is not known to be dense"),
        ("ppo", {"agent.buffer": "replay"}, "with replacement"),
        ("sb3-ppo", {}, "not based on"),
        (changed_by(lambda agent, _: agent.regularizers.append(max)), {}, "regulariser"),
        (changed_by(lambda _, net: net.actor.bias.requires_grad_(False)), {}, "other parameters"),
        (changed_by(lambda _, net: net.actor.register_forward_hook(print)), {}, "hooks"),
        (changed_by(lambda _, net: net.trunk.parts.vector.append(nn.Dropout())), {}, "Dropout"),
        (changed_by(lambda _, net: setattr(net, "critic_trunk", net.trunk)), {}, "parameters"),
        (changed_by(lambda agent, _: setattr(agent.buffer, "capacity", 9)), {}, "one rollout"),
        (changed_by(_own_optimizer), {}, "SGD.step"),
        (changed_by(lambda _, net: net.actor.register_full_backward_pre_hook(print)), {}, "hooks"),
        (changed_by(lambda _, net: after_accumulating(net.actor.bias, print)), {}, "hooks"),
        (changed_by(lambda agent, _: set_in_groups(agent.optimizer, lr=0.1)), {}, "param_groups"),
        (
            changed_by(lambda agent, _: set_in_groups(agent.optimizer, alpha=0.5)),
            {"agent.optimizer": "rmsprop"},
            "other options",
        ),
    ],
)
def test_a_change_that_the_backend_would_skip_rules_it_out(plug, agent, settings, reason):
    plug(network={"mine": lambda shape, hidden, activation: nn.Linear(shape[0], 4)})
    with pytest.raises(zoo.ZooError, match=reason):
        zoo.train(agent, "Pendulum-v1", settings=settings | {"run.backend": "compiled"})
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_patch_or_an_edit_of_zoos_own_code_rules_it_out(monkeypatch, command):
    train = functools.partial(command, "train", "ppo", "CartPole-v1", "--steps=1")
    assert "compiled backend" in train()
    with monkeypatch.context() as patch:
        patched = functools.wraps(rl.standardize)(lambda advantages: advantages)
        patch.setattr(rl, "standardize", patched)
        assert "torch backend (as zoo.rl.standardize is not zoo's own)" in train()

    module = zoo_actor_critic.ppo
    Path("ppo.py").write_text(Path(module.__file__).read_text().replace("return -rl", "return rl"))
    monkeypatch.setattr(module, "__file__", "ppo.py")
    assert "torch backend (as zoo_actor_critic.ppo has been edited)" in train()


@pytest.mark.parametrize(
    ("owner", "name", "new"),
    [
        (nn.functional, "mse_loss", lambda values, returns: (values - returns).abs().mean()),
        (nn.functional, "mse_loss", nn.functional.smooth_l1_loss),
        (nn.functional, "mse_loss", functools.partial(nn.functional.mse_loss, reduction="sum")),
        (torch, "tanh", torch.sin),
        (torch.autograd, "backward", print),
        (nn.Linear, "forward", nn.Identity.forward),
        (nn.Linear, "forward", lambda layer, rows: rows @ layer.weight.T),
        (Focus, "forward", lambda _, views: views),
    ],
)
def test_a_patch_of_torch_or_of_a_layer_rules_it_out(monkeypatch, owner, name, new):
    monkeypatch.setattr(owner, name, new)
    with pytest.raises(zoo.ZooError, match=f"{name} has been replaced"):
        zoo.train("a2c", "snake", settings={"run.backend": "compiled"})


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (rl, "q_loss"),
        (nn.functional, "linear"),
        (zoo.nn.Descent, "apply"),
        (zoo.nn.Target, "follow"),
    ],
)
def test_a_callbacks_patch_is_followed(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def spy(*arguments, **named):
        calls.append(name)
        return original(*arguments, **named)

    def patch(row):
        monkeypatch.setattr(owner, name, spy)

    settings = AT_ONCE | {"run.evaluations": 0}
    assert quick(SAC, "Pendulum-v1", 64, settings=settings, callback=patch)["backend"] == "torch"
    assert calls


def test_a_misspelt_change_of_a_setting_is_refused():
    with pytest.raises(zoo.ZooError, match="ent_coef'"):
        PPO.Settings().model_copy(update={"ent_coeff": 5})


def test_a_global_hook_rules_it_out():
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert quick("a2c", "CartPole-v1", 8)["backend"] == "torch"


def test_a_change_that_the_backend_calls_is_kept_and_keeps_the_backend():
    run = quick(OwnAdvantages, "CartPole-v1", 64)
    assert run["backend"] == "compiled"
    rows = [row["metrics"] for row in outcome(run["run"])[0] if row["kind"] == "update"]
    assert {row["policy_loss"] for row in rows} == {0}
    assert zoo.resume(run["run"], steps=512, imports=OwnAdvantages)["backend"] == "compiled"


class Annealing(A2C):
    class Settings(A2C.Settings):
        clip_range: float = 0.5  # which does not make it PPO

    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        self.reward_transforms.append(self.anneal)

    def anneal(self, rollout, progress):
        if progress > 0.5:
            self.settings = self.settings.model_copy(update={"ent_coef": 10 * progress})
        return rollout.rewards


class AnnealsLate(A2C):
    """Changes a setting within the very update that has to follow it."""

    def advantages(self, *arrays):
        self.settings = self.settings.model_copy(update={"ent_coef": -self.setup.env.steps})
        return super().advantages(*arrays)


class Flattening(TD3):
    def explore(self, observations, progress):
        self.metrics.add(
            {"norm": nn.utils.parameters_to_vector(self.policy.networks.parameters()).norm()}
        )
        return super().explore(observations, progress)


def test_a_variant_that_flattens_its_parameters_trains_with_torch():
    run = quick(Flattening, "Pendulum-v1", 64, settings={"agent.learning_starts": 0})
    assert run["backend"] == "torch"


def give_new_memory(network):
    for parameter in network.parameters():
        parameter.data = parameter.data.contiguous().clone()


class ParameterNoise(TD3):
    def explore(self, observations, progress):
        actions = self.greedy_actions({"vector": observations["vector"].repeat(2, 1)})
        if progress > 0.5:
            give_new_memory(self.policy.networks)
        return actions[: len(actions) // 2]


def changing(change):
    class Changing(SAC):
        def explore(self, observations, progress):
            if self.updates == 4:
                change(self)
            return super().explore(observations, progress)

    return Changing


CHANGES = [
    lambda agent: setattr(agent, "targets", zoo.nn.Target(agent.policy.networks.critics)),
    lambda agent: setattr(agent, "q_target", lambda batch: -batch.rewards),
    lambda agent: setattr(agent.policy, "log_std_range", (-3, -2)),
    lambda agent: agent.policy.networks.critics[0].register_forward_hook(lambda _, x, y: y - 99),
    lambda agent: setattr(agent.targets, "follow", lambda tau: None),
    lambda agent: set_in_groups(agent.actor_optimizer, lr=0.05),
    lambda agent: [
        state.update(exp_avg_sq=torch.ones(parameter.shape))
        for parameter, state in agent.actor_optimizer.optimizer.state.items()
    ],
]
AT_ONCE = {"agent.learning_starts": 0}


@pytest.mark.parametrize(
    ("agent", "more"),
    [
        (Annealing, {}),
        (AnnealsLate, {}),
        (ParameterNoise, AT_ONCE),
        *((changing(each), AT_ONCE) for each in CHANGES),
    ],
)
def test_a_variant_that_changes_itself_while_it_trains_learns_as_with_torch(agent, more):
    for backend in "torch", "compiled":
        settings = more | {"run.backend": backend, "agent.n_steps": 2, "run.evaluations": 0}
        quick(agent, "Pendulum-v1", 64, backend, settings=settings)
    expected, actual = (arrays_of(zoo.load(run).state_dict()) for run in ("torch", "compiled"))
    for name, array in expected.items():
        assert actual[name] == pytest.approx(array, abs=1e-4)


class SlowsDownOnce(PPO):
    def advantages(self, *arrays):
        if self.setup.env.steps == 32:
            self.slow_down()
        return super().advantages(*arrays)

    def slow_down(self):
        self.settings = self.settings.model_copy(update={"learning_rate": self.rate})


class SlowsDownInGroups(SlowsDownOnce):
    def slow_down(self):
        set_in_groups(self.optimizer, lr=self.rate)


@pytest.mark.parametrize("backend", ["torch", "compiled"])
@pytest.mark.parametrize("agent", [SlowsDownOnce, SlowsDownInGroups])
def test_the_rate_is_what_a_variant_sets(monkeypatch, agent, backend):
    monkeypatch.setattr(agent, "rate", 0.0, raising=False)
    settings = {"run.backend": backend, "agent.n_steps": 8, "run.evaluations": 0}
    short, long = (quick(agent, "CartPole-v1", n, settings=settings)["run"] for n in (32, 128))
    first, later = (arrays_of(zoo.load(run).network.actor.state_dict()) for run in (short, long))
    assert first["weight"].tolist() == later["weight"].tolist()


@pytest.mark.parametrize("agent", [AnnealsLate, SlowsDownOnce, SlowsDownInGroups])
def test_a_variant_that_left_the_backend_says_so_and_resumes_exactly(monkeypatch, stop_at, agent):
    monkeypatch.setattr(agent, "rate", 0.01, raising=False)
    assert resumes_exactly(stop_at, agent, "CartPole-v1", 256, {"agent.n_steps": 8}, agent)
    assert zoo.resume("whole", imports=agent)["backend"] == "torch"


def test_the_checksums_are_current():
    assert sources.recorded() == sources.current(), "see the docstring of zoo_compiled.sources"


@pytest.mark.parametrize(
    "case", ["a2c", "muon", "no layers", "masks", "mirror", "td3", "sac", "sac, muon", "dqn"]
)
def test_the_player_for_evaluations_acts_as_the_policy_does(case):
    name, env, settings = CASES[case]
    agent = agent_on(name, env, 16, **settings)
    backend = attach_backend(agent, name, "compiled").backend
    for t in range(4):
        agent.iterate(t / 10)
    player, observations = backend.player(agent), agent.setup.env.observation
    assert player is not agent.policy
    expected = agent.policy.network_outputs(observations)
    assert player.network_outputs(observations) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_the_run_that_compiles_has_the_weights_of_those_that_load_the_cache(tmp_path, monkeypatch):
    program = """
import sys, zoo
for agent, env in [("sac", "Pendulum-v1"), ("td3", "Pendulum-v1"), ("dqn", "CartPole-v1"),
                   ("ppo", "CartPole-v1"), ("a2c", "Pendulum-v1")]:
    settings = {"run.evaluations": 0, "run.backend": "compiled"}
    if agent == "td3":
        settings["agent.activation"] = "layernorm-relu"
    zoo.train(agent, env, steps=2000, out=f"{sys.argv[1]}/{agent}", settings=settings)
"""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    for out in ("first", "second"):
        subprocess.run([sys.executable, "-c", program, out], check=True, capture_output=True)
    differing = [
        run.name for run in Path("first").iterdir() if outcome(run) != outcome(f"second/{run.name}")
    ]
    assert not differing
