"""What is made for sharing holds no text from a run's settings, unless the user names it."""

import base64
import html
import re
import shlex
import shutil
import zipfile
from functools import partial
from pathlib import Path
from typing import Literal

import gymnasium
import pytest

import toys
import zoo
from runs import outcome, quick
from zoo.envs.config import EnvConfig
from zoo.policies.weights import Weights
from zoo.protocols.provenance import AGENT
from zoo.show.publishing import publishable
from zoo.training.config import read_config, write_config
from zoo_actor_critic import A2C

HIDDEN = "<withheld>"
SECRETS = {
    "env.api_key": "SECRET-key",
    "env.prices": ["/data/SECRET/*.csv"],
    "env.limits": {"SECRET-client": 3},
    "env.config.database": "postgresql://me:SECRET@host/db",
}


class Broker(toys.Cue):
    def __init__(
        self,
        api_key: str | None = None,
        prices=(),
        limits=None,
        config={"database": "", "days": 2},  # noqa: B006
        side: Literal["buy", "sell"] = "buy",
        token="SECRET-default",
        account=0,
    ):
        super().__init__(*toys.OBSERVATIONS["Box"], *toys.ACTIONS["Discrete"])
        self.given = api_key, prices, limits, config


class Audit(gymnasium.Wrapper):
    def __init__(self, env, url, level: Literal["low", "high"] = "low", every=1):
        super().__init__(env)


class Advised(A2C):
    class Settings(A2C.Settings):
        token: str = "SECRET-default"  # as one from os.environ is
        policy: str = ""  # also the name of a kind of plugin
        advice: Literal["some", "all"] = "some"


@pytest.fixture(autouse=True)
def _broker(plug):
    plug(env={"broker": Broker}, wrapper={"Audit": Audit})


def public(env_settings, env="broker", **names):
    return publishable({"about": {"env": env}, "env": env_settings}, **names)["env"]


def leaks(*paths):
    return [path.name for path in paths if b"SECRET" in path.read_bytes()]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"api_key": "a", "side": "sell", "account": 7}, {"side": "sell", "account": 7}),
        ({"side": "a"}, {"side": HIDDEN}),
        ({"api_key": "snake"}, {}),
        ({"api_key": 123456}, {}),
        ({"api_key": None}, {"api_key": None}),
        ({"prices": [1, ["a", 2]]}, {"prices": [1, [HIDDEN, 2]]}),
        ({"limits": {"a": 1}}, {"limits": HIDDEN}),
        ({"config": {"database": "a", "days": 5}}, {"config": {"database": HIDDEN, "days": 5}}),
        ({"opponent": "random"}, {"opponent": "random"}),
        ({"opponent": "runs/a"}, {"opponent": HIDDEN}),
        (
            {
                "wrappers": [
                    "ClipAction",
                    {"name": "Audit", "url": "a", "level": "high", "every": 2},
                ]
            },
            {
                "wrappers": [
                    "ClipAction",
                    {"name": "Audit", "url": HIDDEN, "level": "high", "every": 2},
                ]
            },
        ),
    ],
)
def test_only_numbers_and_declared_choices_are_public(given, expected):
    assert public(given) == dict.fromkeys(given, HIDDEN) | expected


def test_text_at_its_default_is_left_to_the_readers_code():
    assert public({"token": "SECRET-default"}) == {}
    assert public({"token": "SECRET-default"}, withhold=["env.token"]) == {}
    factory = EnvConfig.of(partial(Broker, api_key="SECRET"))
    tables = {"about": {"env": factory.name}, "env": {"api_key": "SECRET", "side": "sell"}}
    assert publishable(tables, factory)["env"] == {"side": "sell"}


def test_an_env_that_is_not_at_hand_declares_nothing():
    assert public({"side": "sell", "size": 3}, env="gone:Env") == {"side": HIDDEN, "size": 3}


def test_the_user_names_what_to_publish_and_what_to_withhold():
    given = {"api_key": "a", "account": 7, "limits": {"b": 1, "c": 2}}
    named = public(given, publish=["env.limits"], withhold=["env.account", "env.limits.c"])
    assert named == {"api_key": HIDDEN, "account": HIDDEN, "limits": {"b": 1, "c": HIDDEN}}
    assert public(given, publish=["env.api"])["api_key"] == HIDDEN


def test_an_agent_keeps_its_choices_and_plugins_and_the_run_loses_its_machine():
    about = {"agent": "lider", "env": "keydoor", "command": "zoo a", "weights": "runs/a"}
    agent = {"teacher": "runs/b", "variant": "add_all", "buffer": "rollout", "gamma": 0.9}
    run = {"seed": 1, "device": "cuda:3", "threads": 64, "torch_threads": 8, "workers": True}
    assert publishable({"about": about | {"data": ["a"]}, "agent": agent, "run": run}) == {
        "about": {"agent": "lider", "env": "keydoor", "weights": HIDDEN, "data": [HIDDEN]},
        "agent": agent | {"teacher": HIDDEN},
        "run": {"seed": 1},
    }


@pytest.fixture
def run():
    settings = SECRETS | {"env.side": "sell", "env.account": 4321}
    return quick("a2c", "broker", 32, "SECRET/run", settings=settings)["run"]


def test_a_folder_holds_no_secret_and_the_command_lists_both_kinds(run, command):
    text = command("export", run, "--out=shared", "--episodes=2")
    assert not leaks(*Path("shared").iterdir())
    published, withheld = text.split("These are withheld")
    assert "env.account = 4321" in published
    assert "env.side = sell" in published
    assert all(name in withheld for name in SECRETS)
    assert "env.account = 4321" in Path("shared/README.md").read_text()


def test_a_reader_is_asked_for_each_withheld_setting_and_the_card_says_how(run, command):
    score = zoo.export(run, "shared", episodes=2)["score"]
    for words in (
        ["eval", "broker", "--weights=shared"],
        ["play", "broker", "--weights=shared", "--record=a.gif"],
        ["export", "shared", "--out=a.pt2"],
        ["export", "shared", "--out=again"],
        ["train", "a2c", "broker", "--weights=shared"],
        ["train", "a2c", "broker", "--config=shared/config.toml"],
    ):
        message = command(*words, code=2)
        assert all(f"--set {name}=VALUE" in message for name in SECRETS)
    with pytest.raises(zoo.ZooError, match=r"leave out env\.prices, env\.limits, env\.config\.d"):
        zoo.load("shared").make_env(api_key="mine")

    assert zoo.evaluate("broker", "shared", episodes=2, settings=SECRETS) == score
    zoo.export("shared", "again", episodes=2, settings=SECRETS)
    assert not leaks(*Path("again").iterdir())
    zoo.train("a2c", "broker", config="shared/config.toml", settings=SECRETS, out="rerun")
    assert outcome("rerun")[0] == outcome(run)[0]
    lines = Path("shared/README.md").read_text().splitlines()
    for line in [line for line in lines if line.startswith("zoo ")]:
        assert {f"{name}=VALUE" for name in SECRETS} <= set(shlex.split(line))


def test_flags_publish_text_and_withhold_a_number(run, command):
    flags = "--publish=env.prices", "--withhold=env.account", "--episodes=2", "--json"
    result = command("export", run, "--out=shared", *flags)
    assert result["published"]["env.prices"] == SECRETS["env.prices"]
    assert "env.account" in result["withheld"]
    stored = Weights.read(Path("shared/best.safetensors")).env_settings
    assert (stored["prices"], stored["account"]) == (SECRETS["env.prices"], HIDDEN)
    assert "4321" not in Path("shared/config.toml").read_text()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--withhold=env.acount", "Did you mean 'env.account'?"),
        ("--publish=api_key", "Did you mean 'env.api_key'?"),
        ("--withhold=run.seed", "takes settings of the env"),
        ("--set=env.side=buy", "Drop env.side"),
    ],
)
def test_a_wrong_name_writes_nothing(run, command, flag, cause):
    assert cause in command("export", run, "--out=shared", flag, code=2)
    assert not Path("shared").exists()


def test_a_loaded_policy_and_a_factory_leak_nothing(run):
    zoo.export(zoo.Head.on(zoo.load(run), "epsilon:0.1"), "loaded", episodes=2)
    factory = partial(Broker, token="SECRET-token")
    other = quick("a2c", factory, 16, settings=SECRETS)["run"]
    zoo.export(other, "made", env=factory, episodes=2)
    assert not leaks(*Path("loaded").iterdir(), *Path("made").iterdir())


def test_the_text_that_a_variant_adds_is_treated_as_an_envs():
    quick(Advised, "broker", 32, "run", settings={"agent.policy": "/SECRET/adviser"})
    result = zoo.export("run", "shared", episodes=2, imports=Advised)
    assert not leaks(*Path("shared").iterdir())
    assert result["withheld"] == ["agent.policy"]
    assert result["published"]["agent.advice"] == "some"
    assert result["published"]["agent.network"] == "auto"


def test_the_paths_of_data_are_withheld():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-2/data/cartpole", "SECRET")
    run = zoo.train("bc", data="SECRET", steps=2, progress=False)["run"]
    assert zoo.export(run, "shared", episodes=2)["withheld"] == ["data"]
    assert not leaks(*Path("shared").iterdir())
    assert "--data DATA" in Path("shared/README.md").read_text()


def test_text_that_the_policy_needs_stops_the_export(run):
    stored = Weights.read(file := Path(run, "best.safetensors"))
    stored.config["activation"] = "Tanh"  # it loads, and is not spelled as any choice is
    stored.write(file)
    with pytest.raises(zoo.ZooError, match=r"--publish agent\.activation"):
        zoo.export(run, "shared", episodes=2)
    assert zoo.export(run, "shared", episodes=2, publish="agent.activation")["files"]


@pytest.mark.slow
def test_a_graph_file_holds_no_setting(run):
    for name in ("a.onnx", "a.pt2"):
        zoo.export(run, name)
    zipfile.ZipFile("a.pt2").extractall("unpacked")
    assert not leaks(Path("a.onnx"), *filter(Path.is_file, Path("unpacked").rglob("*")))


@pytest.mark.slow
def test_a_reports_page_keeps_runs_apart_and_shows_no_secret_or_folder(run):
    for name in ("a", "b"):
        settings = SECRETS | {"env.api_key": f"SECRET-{name}", "env.side": "buy"}
        quick("a2c", "broker", 32, f"SECRET/{name}", settings=settings, weights=run)
    shutil.copytree("SECRET/a", "SECRET/repeat")
    arguments = {"out": "page.html", "episodes": 2, "settings": {"env.token": "SECRET-token"}}
    assert len(zoo.report("SECRET", **arguments)["groups"]) == 3
    text = html.unescape(Path("page.html").read_text(encoding="utf-8"))
    curves = [base64.b64decode(each) for each in re.findall(r'svg\+xml;base64,([^"]+)', text)]
    assert len(curves) == 3
    assert not any(b"SECRET" in each for each in [text.encode(), *curves])
    for shown in ("api_key=<withheld 3>", "side=sell", "leaves out 1 run"):
        assert shown in text

    zoo.report("SECRET", publish="env.api_key", **arguments)
    assert "api_key=SECRET-a" in Path("page.html").read_text(encoding="utf-8")


def test_a_page_numbers_the_agents_that_a_report_tells_apart_by_their_folders(run):
    for folder in (Path(run), shutil.copytree(run, Path("SECRET/b"))):
        about, settings = read_config(folder / "config.toml")
        about["checksums"] = {AGENT: folder.name}
        write_config({"about": about, **settings}, folder / "config.toml")
    result = zoo.report("SECRET", out="page.html", episodes=2, clips=False)
    assert sorted(group["method"] for group in result["groups"]) == ["a2c as in b", "a2c as in run"]
    text = Path("page.html").read_text(encoding="utf-8")
    assert [name in text for name in ("a2c (1)", "a2c (2)", "as in")] == [True, True, False]


def test_the_names_of_keydoors_maps_are_public_and_a_maps_text_is_not():
    assert public({"map": "vault"}, "keydoor") == {"map": "vault"}
    assert public({"map": "###\n###"}, "keydoor") == {"map": HIDDEN}


def test_an_agent_never_trains_on_a_withheld_setting():
    with pytest.raises(zoo.ZooError, match=r"--set agent\.teacher=VALUE"):
        zoo.train("lider", "keydoor", settings={"agent.teacher": HIDDEN})


def test_the_report_command_checks_what_it_is_to_publish(run, command):
    assert "Did you mean 'env.api_key'?" in command("report", run, "--publish=env.apikey", code=2)
