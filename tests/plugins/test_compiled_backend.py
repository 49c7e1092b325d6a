"""The compiled backend against the torch one, on zoo's own agents and on those of others."""

import subprocess
import sys
from pathlib import Path

import pytest

import zoo
from runs import agent_on, logged, outcome, quick
from zoo import rl
from zoo.storage import archive
from zoo.training.backends import attach_backend
from zoo_actor_critic import PPO
from zoo_compiled import recorder, tapes
from zoo_gym.batch import CartPole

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
    "lstm": ("ppo", "CartPole-v1", {"recurrent": "lstm", "n_steps": 6, "batch_size": 48}),
    "gru, team": ("a2c", "tasks:Crowd", {"recurrent": "gru", "shared_trunk": True, "n_steps": 6}),
    "gumbel": ("ddpg", "tasks:Gate", EARLY),
    "sil": ("sil", "CartPole-v1", {"n_steps": 40, "sil_batch_size": 32}),
    "lider": ("lider", "CartPole-v1", {"n_steps": 40, "sil_batch_size": 32}),
    "images": (
        "a2c",
        "atari/pong",
        {"n_steps": 2, "network": "cnn-small", "normalize_pictures": True},
    ),
}


def arrays_of(state):
    archive.pack(state, arrays := {})
    return arrays


def iterated(backend, name, env, settings):
    agent = agent_on(name, env, 16, **settings)
    attached = attach_backend(agent, name, backend).backend
    metrics = [
        agent.iterate(t / 10) for t in range(1, 7 if isinstance(agent, rl.OffPolicyAgent) else 3)
    ]
    assert backend == "torch" or attached.why_torch() is None
    return metrics, arrays_of(agent.state_dict())


@pytest.mark.parametrize("case", CASES)
def test_whole_iterations_give_the_metrics_and_the_state_that_autograd_does(case):
    (metrics, state), (compiled_metrics, compiled_state) = (
        iterated(backend, *CASES[case]) for backend in ("torch", "compiled")
    )
    assert metrics[-1]
    for expected, actual in zip(metrics, compiled_metrics, strict=True):
        assert actual == pytest.approx(expected, rel=2e-3, abs=1e-5)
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
        patch.delattr(rl.RolloutCollector, "_replay")
        quick(agent, env, 1500, "whole", settings=settings)
    monkeypatch.delattr(recorder.Recorder, "play")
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


@pytest.mark.parametrize("owner", [rl.Categorical, rl.RolloutCollector])
def test_a_patch_of_what_a_replayed_rollout_would_skip_is_kept(monkeypatch, owner):
    name = "sample" if owner is rl.Categorical else "_play"
    original, calls = getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or original(*given))
    assert quick("ppo", "CartPole-v1", 64)["backend"] == "compiled"
    assert calls


@pytest.mark.parametrize(("case", "layers"), [("muon", 4), ("rmsprop", 3), ("images", 6)])
def test_a2cs_update_takes_each_layers_result_from_its_rollout(monkeypatch, case, layers):
    substitute, found = tapes.Tape.substitute, []
    monkeypatch.setattr(
        tapes.Tape, "substitute", lambda *given: found.append(substitute(*given)) or found[-1]
    )
    iterated("compiled", *CASES[case])
    assert len(found[0][1]) == layers


@pytest.mark.slow
def test_the_first_recording_in_a_process_replays_a_whole_epoch_at_once():
    program = """
import zoo
from zoo_compiled.recordings import Recording

replay, counts = Recording.replay, set()
Recording.replay = lambda *given, count=1: counts.add(count) or replay(*given, count=count)
settings = {"run.envs": 4, "agent.n_steps": 10, "agent.batch_size": 8, "run.evaluations": 0}
zoo.train("ppo", "Pendulum-v1", steps=80, settings=settings)
print(max(counts))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"5"]


@pytest.mark.parametrize("agent", ["bc", "cql", "bcq", "td3bc", "gail"])
def test_an_agent_that_learns_from_data_has_the_weights_that_torch_gives(agent):
    env = "Pendulum-v1" if agent == "td3bc" else "CartPole-v1"
    data, weights = zoo.rollouts(env, "random", episodes=4), []
    for backend in "torch", "compiled":
        settings = {"run.backend": backend, "run.evaluations": 0}
        assert quick(agent, env, 8, backend, data=data, settings=settings)["backend"] == backend
        weights.append(arrays_of(zoo.load(backend).state_dict()))
    for name, array in weights[0].items():
        assert weights[1][name] == pytest.approx(array, abs=2e-4)


def test_an_agent_with_no_recorded_method_is_refused():
    with pytest.raises(zoo.ZooError, match="it has no recorded method"):
        zoo.train("sb3-ppo", "Pendulum-v1", settings={"run.backend": "compiled"})
    assert not Path("runs").exists()


def test_a_misspelt_change_of_a_setting_is_refused():
    with pytest.raises(zoo.ZooError, match="ent_coef'"):
        PPO.Settings().model_copy(update={"ent_coeff": 5})


class OwnAdvantages(PPO):
    def advantages(self, rewards, values, next_values, ended):
        return 0 * rewards


def test_a_change_that_the_backend_calls_is_kept_and_keeps_the_backend():
    run = quick(OwnAdvantages, "CartPole-v1", 64)
    assert run["backend"] == "compiled"
    rows = [row["metrics"] for row in outcome(run["run"])[0] if row["kind"] == "update"]
    assert {row["policy_loss"] for row in rows} == {0}
    assert zoo.resume(run["run"], steps=512, imports=OwnAdvantages)["backend"] == "compiled"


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
