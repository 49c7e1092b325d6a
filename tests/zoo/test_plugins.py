import os
import shutil
from pathlib import Path

import click
import pytest

import toys
import zoo
from runs import outcome

REGISTERS = """
import zoo

@zoo.hookimpl
def {hook}({argument}):
    register("{name}", "{target}")
"""
GOOD = {
    "hook": "zoo_register_envs",
    "argument": "register",
    "name": "clock",
    "target": "toys:Clock",
}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Install a package as pip does, for this test's subprocesses."""

    def install(package, code):
        module = package.replace("-", "_")
        (info := tmp_path / "site" / f"{module}-2.5.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 2.5\n")
        (info / "entry_points.txt").write_text(f"[zoo]\n{package[4:]} = {module}\n")
        (info.parent / f"{module}.py").write_text(code)

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    return install


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("import missing_library", "No module named 'missing_library'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        (REGISTERS.format(**GOOD | {"hook": "zoo_register_env"}), "mean 'zoo_register_envs'"),
        (REGISTERS.format(**GOOD | {"hook": "register_envs"}), "mean 'zoo_register_envs'"),
        (REGISTERS.format(**GOOD | {"argument": "registry"}), "registry"),
        (REGISTERS.format(**GOOD | {"name": "Snake"}), "reuses the env name 'Snake'"),
        (REGISTERS.format(**GOOD).replace("@zoo.hookimpl", ""), "without @zoo.hookimpl"),
        (REGISTERS.format(**GOOD).replace('"clock"', "7"), "name"),
        (REGISTERS.format(**GOOD).replace('register("', 'raise KeyError("'), "KeyError"),
    ],
    ids=lambda value: value if "\n" not in value else "hook",
)
def test_a_faulty_plugin_is_named_and_all_else_works(installed, process, finished, code, problem):
    installed("zoo-bad", code)
    installed("zoo-good", REGISTERS.format(**GOOD | {"name": "timer"}))
    plugins = {row["package"]: row for row in finished("list", "plugins")}
    assert (plugins["zoo-good"]["status"], plugins["zoo-good"]["version"]) == ("ok", "2.5")
    assert plugins["zoo-bad"]["status"] == "faulty"
    assert problem in plugins["zoo-bad"]["problems"][0]

    out, err = process("list", "envs").communicate()
    owners = dict(line.split()[:2] for line in out.splitlines())
    assert (owners["snake"], owners["timer"]) == ("snake", "good")
    assert "zoo-bad" in err


@pytest.mark.slow
def test_no_ordering_of_hooks_takes_a_built_in_name(installed, finished):
    code = REGISTERS.format(**GOOD | {"name": "snake"})
    installed("zoo-bad", code.replace("hookimpl", "hookimpl(trylast=True)"))
    assert {row["name"]: row["plugin"] for row in finished("list", "envs")}["snake"] == "snake"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bad", "zoo-bad", "other, ZOO_BAD"])
def test_one_variable_turns_a_plugin_off_before_it_is_imported(
    installed, finished, monkeypatch, name
):
    installed("zoo-bad", "open('imported', 'w')")
    monkeypatch.setenv("ZOO_DISABLE_PLUGINS", name)
    statuses = {row["name"]: row["status"] for row in finished("list", "plugins")}
    assert (statuses["bad"], statuses["snake"]) == ("off", "ok")
    assert not Path("imported").exists()


def test_a_target_that_fails_to_import_names_its_package(plug, command):
    plug(agent={"ghost": "nowhere:Ghost"})
    assert "zoo-guest failed to import" in command("train", "ghost", "snake", code=2)
    assert "These can: a2c" in command("train", "sb3-sac", "snake", code=2)


def test_a_target_that_is_no_agent_names_its_package(plug, command):
    plug(agent={"odd": dict})
    assert "zoo-guest has to be a subclass" in command("train", "odd", "snake", code=2)
    assert "These can: a2c" in command("train", "sac", "snake", code=2)


@pytest.mark.parametrize(
    ("name", "extra", "problem"),
    [
        ("clock", {"summary": None}, "summary of 'clock' has to be text"),
        ("clock", {"scripted": None}, "`scripted` of 'clock' has to be a dict"),
        ("lunarlander-v3", {}, "which belongs to Gymnasium"),
    ],
)
def test_a_faulty_entry_is_named_and_left_out(plug, command, name, extra, problem):
    plug(zoo_register_envs=lambda register: register(name, toys.Clock, **extra))
    assert problem in " ".join(
        row for p in command("list", "plugins", "--json") for row in p["problems"]
    )
    assert name not in [row["name"] for row in command("list", "--json")]


@pytest.mark.slow
def test_a_plugins_env_runs_in_workers_as_it_does_in_one_process(plug, stop_at):
    plug(env={"probe": "zoo.testing.probe:Probe"})
    settings = {"env.continuous": True, "run.envs": 2, "run.evaluations": 0}
    zoo.train("a2c", "probe", steps=160, out="here", settings=settings)
    with stop_at(80):
        settings |= {"run.workers": True}
        zoo.train("a2c", "probe", steps=160, out="apart", settings=settings, time="1h")
    zoo.resume("apart")
    assert outcome("apart") == outcome("here")


def test_a_plugin_adds_a_command(plug, command):
    plug(command={"greet": click.command()(lambda: click.echo("hello")), "train": None})
    assert command("greet") == "hello\n"
    assert "greet" in command("--help")
    assert "AGENT" in command("train", "--help")
    assert "reuses the command name 'train'" in command("list", "plugins")


def test_a_plugin_adds_presets_and_weights(plug, command, small_run):
    Path("pack").mkdir()
    shutil.copy(small_run / "best.safetensors", "pack/mine.safetensors")
    Path("pack/catalog.toml").write_text(
        '[[preset]]\nname = "blink"\nagent = "a2c"\ndefault = false\n'
        "settings.run = { steps = 1, envs = 3, evaluations = 0 }\nsettings.agent.n_steps = 2\n"
        '[[weights]]\nname = "mine"\nenv = "snake"\nfile = "mine.safetensors"\nscore = -3\n'
    )
    plug(catalog={"pack": Path("pack/catalog.toml").absolute()})
    assert command("train", "a2c", "snake", "--preset", "blink", "--json")["steps"] == 6
    assert zoo.load("mine").make_env().unwrapped.boards.settings.size == 6


def test_a_faulty_catalog_is_named_and_the_built_in_one_stays(plug, command):
    Path("catalog.toml").write_text('[[preset]]\nname = "x"\nagnet = "a2c"\n')
    plug(catalog={"pack": "catalog.toml"})
    assert "agnet" in command("list", "plugins")
    assert "default" in command("list", "presets")


def test_a_catalogs_missing_file_and_misspelt_setting_are_traced_to_it(plug, command):
    Path("catalog.toml").write_text(
        '[[preset]]\nname = "mine"\nagent = "ppo"\nenv = "keydoor"\nsettings.agent.gama = 0.9\n'
        '[[weights]]\nname = "gone"\nenv = "snake"\nfile = "gone.safetensors"\nscore = 1000\n'
    )
    plug(catalog={"pack": "catalog.toml"})
    assert "gone.safetensors" in command("list", "plugins")
    assert zoo.load(env="snake").kind == "actor-critic"
    assert "from the preset 'mine' of guest" in command("train", "ppo", "keydoor", code=2)
    assert "preset" not in command("train", "a2c", "snake", "--set=agent.gamma=2", code=2)


@pytest.mark.slow
def test_run_hooks_are_called_in_order_and_cannot_change_the_run(plug):
    def failing(row):
        toys.np.random.rand()
        raise OSError("the server is down")

    settings = {"env.time_limit": 5, "run.envs": 2, "run.evaluations": 1, "agent.n_steps": 8}
    settings["run.episodes_per_point"] = 100
    zoo.train("a2c", toys.Noisy, steps=32, out="alone", settings=settings)
    calls = []
    plug(zoo_run_metrics=failing)
    plug(
        zoo_run_started=lambda config, steps: calls.append((config["about"]["agent"], steps)),
        zoo_run_metrics=lambda row: calls.append((row["kind"], row["steps"])),
        zoo_run_checkpointed=lambda run, steps: calls.append((run.name, steps)),
        zoo_run_ended=lambda status=None: calls.append(status),
    )
    zoo.train("a2c", toys.Noisy, steps=32, out="run", settings=settings)
    updates = [("update", 16), ("update", 32), ("evaluation", 32)]
    assert calls == [("a2c", 0), *updates, ("run", 32), ("episodes", 32), ("score", 32), "finished"]
    assert outcome("run") == outcome("alone")


def test_one_preset_serves_several_agents_and_a_family_of_envs(plug, command):
    Path("catalog.toml").write_text(
        '[[preset]]\nname = "blink"\nagent = ["a2c", "ppo"]\nenv = "toys/*"\n'
        "settings = { run = { steps = 6, envs = 2, evaluations = 0 }, agent = { n_steps = 3 } }\n"
    )
    plug(env={"toys/one": "toys:Clock"}, catalog={"guest": Path("catalog.toml")})
    for agent in ("a2c", "ppo"):
        assert command("train", agent, "toys/one", "--json")["steps"] == 6
    assert "blink" in command("train", "a2c", "snake", "--preset=blink", code=2)
