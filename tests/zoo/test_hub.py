"""hf:// addresses, against a stand-in for the Hub that serves a folder on this machine."""

import hashlib
import json
import re
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import stable_baselines3 as sb3
from huggingface_hub import constants
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import zoo
from zoo.policies import hub
from zoo.policies.importing import Importer
from zoo.policies.locating import locate

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (16, 3)).astype(np.float32)
ROUTE = re.compile(
    r"(?:/api/models)?/(?P<repo>\w+/\w+)(?:/(?P<verb>resolve|tree|revision)/(?P<revision>[^/]+))?"
    r"/?(?P<file>.*)"
)


class Hub(BaseHTTPRequestHandler):
    """Serves `root`/REVISION/FILE as the repository me/pole."""

    def do_GET(self):
        route = ROUTE.fullmatch(urlsplit(self.path).path)
        if not route or route["repo"] != "me/pole":
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        revision = unquote(route["revision"] or "main")
        folder = self.server.root / revision
        if not folder.is_dir():
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        commit = hashlib.sha1(revision.encode()).hexdigest()
        if route["verb"] == "tree":
            files = filter(Path.is_file, folder.rglob("*"))
            sizes = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
            rows = [{"type": "file", "oid": "0", "path": k, "size": v} for k, v in sizes.items()]
            return self.reply(200, {}, json.dumps(rows).encode())
        if not (file := folder / unquote(route["file"])).is_file():
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        etag = hashlib.sha1(content := file.read_bytes()).hexdigest()
        return self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}, content)

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    """The folder of the main branch of me/pole."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, endpoint = tmp_path / "hub", f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=[0.01]).start()
        (server.root / "main").mkdir(parents=True)
        yield server.root / "main"
        server.shutdown()


def put(weights, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(locate(weights, None), path)


def save_sac(model, statistics):
    """Return the actions that SB3 takes on OBSERVATIONS."""
    envs = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    sac = sb3.SAC("MlpPolicy", envs, seed=0, buffer_size=50, policy_kwargs={"net_arch": [8]})
    for file in (model, statistics):
        file.parent.mkdir(parents=True, exist_ok=True)
    sac.learn(30).save(model)
    envs.save(statistics)
    return sac.predict(envs.normalize_obs(OBSERVATIONS), deterministic=True)[0]


def actions(address, **options):
    return zoo.load(address, "Pendulum-v1", trust_pickle=True, **options).predict(OBSERVATIONS)[0]


def downloaded():
    return sorted(file.name for file in Path("cache").glob("*/snapshots/**/*") if file.is_file())


@pytest.mark.parametrize(
    ("address", "count"),
    [
        ("hf://me/pole", 2),
        ("hf://me/pole/", 2),
        ("hf://models/me/pole", 2),
        ("hf://me/pole/runs/swing", 3),
        ("hf://me/pole@refs/pr/1", 3),
        ("hf://models/me/pole@refs/pr/1/best.safetensors", 3),
    ],
)
def test_an_address_means_what_it_does_to_the_hubs_library(repo, address, count):
    put("ppo-cartpole", repo / "best.safetensors")
    put("a2c-acrobot", repo / "runs/swing/best.safetensors")
    put("a2c-acrobot", repo.parent / "refs/pr/1/best.safetensors")
    assert zoo.load(address).action_space.n == count


@pytest.mark.parametrize(
    ("address", "model", "statistics"),
    [
        ("hf://me/pole/model.zip", "model.zip", "vec_normalize.pkl"),
        ("hf://me/pole", "sac-Pendulum-v1.zip", "logs/stats"),
        ("hf://me/pole/models", "models/[1].zip", "env.bin"),
    ],
)
def test_a_zip_comes_with_its_statistics_and_plays_offline_afterwards(
    repo, monkeypatch, address, model, statistics
):
    expected = save_sac(repo / model, repo / statistics)
    np.testing.assert_array_equal(actions(address), expected)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(actions(address), expected)


def test_an_opponent_comes_with_its_statistics(repo):
    expected = save_sac(repo / "model.zip", repo / "vec_normalize.pkl")
    opponent = Importer(trust_pickle=True).opponent_setting("hf://me/pole")["opponent"]
    np.testing.assert_array_equal(opponent.predict(OBSERVATIONS)[0], expected)


def test_videos_and_replay_buffers_stay_on_the_hub(repo, monkeypatch):
    monkeypatch.setattr(hub, "MAX_NEIGHBOUR_BYTES", 10_000)
    save_sac(repo / "model.zip", repo / "vec_normalize.pkl")
    (repo / "replay.mp4").write_bytes(b"film")
    (repo / "replay_buffer.pkl").write_bytes(bytes(10_001))
    actions("hf://me/pole")
    assert downloaded() == ["model.zip", "vec_normalize.pkl"]


def test_the_statistics_may_be_named_by_an_address(repo):
    expected = save_sac(repo / "model.zip", repo / "far/away/stats.pkl")
    (repo / "other.pkl").write_bytes(b"other")
    named = actions("hf://me/pole", vec_normalize="hf://me/pole/far/away/stats.pkl")
    np.testing.assert_array_equal(named, expected)
    assert downloaded() == ["model.zip", "stats.pkl"]
    with pytest.raises(zoo.ZooError, match="found no statistics"):
        actions("hf://me/pole")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("hf://me", "Write hf://OWNER/REPO"),
        ("hf://buckets/me/pole", "in a bucket"),
        ("hf://me/other", "no such repository"),
        ("hf://me/pole@gone", "no such revision"),
        ("hf://me/pole/firts.zip", "Did you mean 'first.zip'?"),
        ("hf://me/pole", "Name one: hf://models/me/pole/"),
        ("hf://me/pole/first.zip --vec-normalize hf://me/pole/gone.pkl", "no such file"),
    ],
)
def test_a_wrong_address_gets_its_true_cause(repo, command, words, cause):
    for name in ("first.zip", "second.zip"):
        (repo / name).write_bytes(b"zip")
    assert cause in command("eval", "CartPole-v1", "--weights", *words.split(), code=2)


def test_offline_mode_is_named_as_the_cause(repo, command, monkeypatch):
    put("ppo-cartpole", repo / "best.safetensors")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in command("info", "hf://me/pole", code=2)
