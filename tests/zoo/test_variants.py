"""Agents and envs from a user's own module, and the --import that lets files name them."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import habits
import variants
import zoo
from runs import logged, outcome, quick, resumes_exactly
from zoo.storage import archive

BRIEF = {"run.envs": 2, "agent.n_steps": 8, "run.evaluations": 1, "run.eval_episodes": 1}
SETS = [f"--set={key}={value}" for key, value in BRIEF.items()]


def train(agent, env="CartPole-v1", **arguments):
    return zoo.train(agent, env, steps=32, settings=BRIEF, progress=False, **arguments)


def suggested(output):
    """Return the arguments of the last command that zoo printed."""
    return shlex.split(output.splitlines()[-1])[1:]


@pytest.mark.parametrize("env", ["CartPole-v1", "snake", "FrozenLake-v1"])
def test_a_subclass_has_its_parents_preset(env):
    child, parent = (zoo.train(agent, env, dry_run=True) for agent in (variants.Same, "ppo"))
    assert child["about"]["agent"] == "variants:Same"
    assert [child[key] for key in ("agent", "run")] == [parent[key] for key in ("agent", "run")]


def test_the_defaults_of_a_subclass_override_an_inherited_preset():
    settings = zoo.train("variants:Patient", "CartPole-v1", dry_run=True)["agent"]
    assert (settings["gamma"], settings["n_epochs"], settings["extra"]) == (0.5, 3, 1)
    settings = zoo.train("variants:AsDeclared", "CartPole-v1", dry_run=True)["agent"]
    assert (settings["gamma"], settings["n_epochs"]) == (0.99, 4)


def test_built_in_subclasses_keep_their_own_presets():
    assert zoo.train("td3", "Pendulum-v1", dry_run=True)["about"]["preset"] == "continuous"
    assert zoo.train(variants.Huber, "Pendulum-v1", dry_run=True)["about"]["preset"] == "continuous"
    assert zoo.train(variants.PPO, "CartPole-v1", dry_run=True)["about"]["agent"] == "ppo"


@pytest.mark.slow
def test_an_unchanged_subclass_learns_what_its_parent_does_and_an_override_counts():
    runs = [train(agent)["run"] for agent in ("ppo", variants.Same, "variants:Frozen")]
    assert outcome(runs[0])[0] == outcome(runs[1])[0]
    assert {row["metrics"]["policy_loss"] for row in logged(runs[2], "update")} == {0}


def test_a_variant_plays_as_it_is_and_resumes_once_its_module_is_named(command):
    train(variants.Frozen, out="run")
    assert zoo.evaluate(weights="run", episodes=1)["env"] == "CartPole-v1"
    assert "add --import variants," in command("resume", "run", "--steps=64", code=2)
    assert command("resume", "run", "--steps=64", "--import=variants", "--json")["steps"] == 64


def test_a_class_that_no_module_holds_is_passed_again():
    class Local(variants.PPO):
        pass

    train(Local, out="run")
    assert zoo.resume("run", steps=64, imports=Local)["steps"] == 64
    with pytest.raises(zoo.ZooError, match="cannot import Local"):
        zoo.sweep(Local, "CartPole-v1", out="sweep")


def test_a_variants_own_policy_class_is_never_taken_for_its_parent(command):
    output = command("train", "variants:OwnPolicy", "habits:Walk", "--steps=16", *SETS, "--out=run")
    with pytest.raises(zoo.ZooError, match="The policy 'variants:Contrary' is code from a module"):
        zoo.load("run")
    assert zoo.load("run", imports="variants").predict([0])[0] == 1
    assert command(*suggested(output), "--json")["episodes"] == 100


def test_the_suggested_resume_command_has_the_import_flags(command, stop_at):
    with stop_at(16):
        words = "train", "variants:Same", "habits:Walk", "--steps=32", "--time=1h", "--out=run"
        output = command(*words, *SETS)
    assert "  zoo resume run --import variants --import habits\n" in output
    assert command("resume", "run", "--import=variants", "--import=habits", "--json")["steps"] == 32


def test_typing_one_name_from_a_package_names_the_package():
    train("variants:Same", "variants:factory", out="run")
    assert zoo.resume("run", steps=64, env="variants:factory")["steps"] == 64


def test_a_file_names_a_function_only_if_the_user_names_that_very_one():
    assert train("ppo", "variants:factory", out="run")["imports"] == ["variants:factory"]
    with pytest.raises(zoo.ZooError, match="add --import variants:factory,"):
        zoo.evaluate(weights="run", imports="variants")
    policy = zoo.load("run", imports="variants:factory")
    assert policy.make_env().observation_space.shape == (4,)


def test_a_name_in_a_file_resolves_only_to_its_kind():
    path = Path(train("ppo")["run"], "checkpoint.safetensors")
    state = archive.read(path, "checkpoint")
    state["config"]["about"]["agent"] = "variants:NoAgent"
    archive.write(path, "checkpoint", state)
    with pytest.raises(
        zoo.ZooError, match=r"variants has no subclass of zoo\.Agent called 'NoAgent'"
    ):
        zoo.resume(path.parent, imports="variants")


@pytest.mark.slow
def test_import_registers_a_modules_gymnasium_ids(process):
    Path("my_ids.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'habits:Walk')\n", encoding="utf-8"
    )
    out, _ = process(
        "train", "a2c", "Mine-v0", "--import=my_ids", "--steps=16", *SETS
    ).communicate()
    assert suggested(out) == [
        "eval",
        "Mine-v0",
        "--weights",
        "runs/a2c-Mine-v0-1",
        "--import",
        "my_ids",
    ]


@pytest.mark.slow
def test_a_sweep_and_its_report_take_variants_and_envs_from_modules(command):
    words = "sweep", "--agent=variants:OwnPolicy", "--env=habits:Walk", "--seeds=1", "--out=sweep"
    output = command(*words, "--steps=16", *SETS)
    [line] = [line for line in output.splitlines() if "zoo report" in line]
    report = command(*shlex.split(line)[1:], "--episodes=3", "--json")
    [run] = report["runs"]
    assert (run["method"], run["metrics"]["return"]) == ("variants:OwnPolicy", 4)
    assert "add --import" in command("report", "sweep", "--episodes=3", code=2)


def test_info_and_check_take_a_variant(command):
    assert "default (CartPole-v1)" in command("info", "variants:Same", "--json")["presets"]
    assert command("check", "variants:Same", "--set=agent.n_steps=16", "--json")["passed"]


@pytest.mark.parametrize("weights", ["random", "run"])
def test_evaluating_one_episode_builds_the_env_twice(monkeypatch, weights):
    train("ppo", "habits:Walk", out="run")
    built = []
    monkeypatch.setattr(habits.Walk, "__init__", lambda self: built.append(self))
    zoo.evaluate("habits:Walk", weights, episodes=1)
    assert len(built) == 2


@pytest.mark.slow
def test_a_variants_transforms_train_and_resume_and_its_diagnostics_add_to_ppos(stop_at):
    settings = {"agent.n_steps": 8}
    assert resumes_exactly(stop_at, variants.Curious, "CartPole-v1", 256, settings, "variants")
    assert {"approx_kl", "mean_log_prob"} <= logged("whole", "update")[0]["metrics"].keys()


@pytest.mark.slow
def test_a_delayed_actors_metrics_are_in_every_row_and_exploring_may_give_float64():
    settings = {"agent.hidden": [4], "run.envs": 1, "run.evaluations": 0}
    for start in (8, 9):  # a row every second step, in step with the actor or against it
        settings["agent.learning_starts"] = start
        run = quick(variants.Noisier, "Pendulum-v1", 400, settings=settings)["run"]
        assert all("actor_loss" in row["metrics"] for row in logged(run, "update")[10:])


def test_sils_own_loss_can_be_overridden():
    run = quick(variants.Indifferent, "CartPole-v1", 512)["run"]
    assert logged(run, "update")[-1]["metrics"]["sil_loss"] == 0


@pytest.mark.slow
def test_an_env_class_is_recorded_by_its_name():
    assert train("ppo", habits.Walk, out="run")["env"] == "habits:Walk"
    assert zoo.resume("run", steps=64, imports=habits.Walk)["steps"] == 64
    assert zoo.resume("run", steps=96, env=habits.Walk)["steps"] == 96
    assert zoo.sweep("ppo", habits.Walk, out="sweep", dry_run=True)["imports"] == ["habits"]
    train("ppo", lambda: habits.Walk(), out="unnamed")
    assert zoo.resume("unnamed", steps=64, env=habits.Walk)["steps"] == 64


@pytest.mark.slow
def test_a_class_in_a_module_that_python_runs_with_m_keeps_its_full_name():
    Path("package").mkdir()
    Path("package/script.py").write_text(
        "import zoo, zoo_actor_critic\nclass Mine(zoo_actor_critic.PPO): pass\n"
        "print(zoo.train(Mine, 'CartPole-v1', dry_run=True)['about']['agent'])"
    )
    assert subprocess.check_output([sys.executable, "-m", "package.script"]).split() == [
        b"package.script:Mine"
    ]
