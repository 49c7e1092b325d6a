import json
import math
import shutil
import sys
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pygame
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from PIL import Image

import toys
import zoo
import zoo_offline
from zoo.show.window import Window
from zoo.spaces import leaves


@pytest.fixture(autouse=True)
def _own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


@pytest.fixture
def folder():
    zoo_offline.collect("CartPole-v1", "random", episodes=3, seed=0, out="data")
    return Path("data/random-v0/data")


@pytest.mark.parametrize(("settings", "last"), [({"length": 3}, True), ({"time_limit": 3}, False)])
def test_episodes_keep_their_last_observation_and_how_they_ended(settings, last):
    data = zoo.rollouts(toys.Clock, "random", episodes=20, settings={"env": settings})
    assert data.observations.ravel().tolist() == [0, 1, 2, 3] * 20
    assert data.observed(data.rows).ravel().tolist() == data.times.tolist() == [0, 1, 2] * 20
    assert data.terminations.tolist() == [False, False, last] * 20
    assert data.log_probabilities == pytest.approx([math.log(0.5)] * 60)


@pytest.mark.slow
def test_rollouts_are_the_episodes_that_eval_scores():
    options = {"head": "epsilon:0.2", "episodes": 300, "seed": 3}
    data, scores = zoo.rollouts("snake", **options), zoo.evaluate("snake", **options)["metrics"]
    assert data.rewards.sum() / 300 == pytest.approx(scores["return"]["mean"])
    greedy = zoo.load("a2c-snake").act(data.observed(data.rows), True) == data.actions
    assert np.exp(data.log_probabilities) == pytest.approx(0.8 * greedy + 0.2 / 3)


@pytest.mark.slow
def test_minari_opens_each_dataset_of_each_behaviour_policy(command):
    words = "--weights=greedy", "--weights=a2c-snake", "--head=epsilon:0.3", "--head=epsilon:1"
    words += "--episodes=4", "--datasets=2", "--set=env.size=6", "--max-steps=5", "--out=store"
    rows = command("collect", "snake", *words, "--json")["datasets"]
    assert len(minari.list_local_datasets()) == len(rows) == 8
    assert len({data.digest for data in zoo.Dataset.read("store")}) == 8
    theirs = minari.load_dataset("greedy_epsilon-0_3-v1")
    assert theirs.recover_environment().unwrapped.render_mode is None
    for episode in theirs:
        assert (
            len(episode.observations) == len(episode.infos["log_probability"]) == len(episode) + 1
        )
        assert set(np.exp(episode.infos["log_probability"][1:]).round(6)) <= {0.1, 0.8}
        assert (episode.terminations ^ episode.truncations).nonzero()[0] == [len(episode) - 1]
    [ours] = zoo.Dataset.read("greedy_epsilon-0_3-v1")
    assert (ours.behavior, ours.id, ours.env_settings["size"]) == ("greedy_epsilon:0.3", 1, 6)


@pytest.mark.parametrize("observations", toys.OBSERVATIONS)
def test_any_observation_comes_back_exactly(observations, monkeypatch):
    kept, rollouts = [], zoo.rollouts
    monkeypatch.setattr(
        zoo, "rollouts", lambda *a, **k: kept.append(rollouts(*a, **k)) or kept[-1], raising=False
    )
    zoo_offline.collect(toys.cue(observations, "lopsided Box"), "random", episodes=4, out="my data")
    [data], space = zoo.Dataset.read("my data"), kept[-1].observation_space
    for (_, a), (_, b) in zip(
        *(leaves(space, d.observations) for d in (data, kept[-1])), strict=True
    ):
        np.testing.assert_array_equal(a, b)
    assert np.exp(data.log_probabilities) == pytest.approx([1 / 8] * 4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", ["lab/pole-v2", "store/lab/pole-v2", "store/lab/pole-v2/data"])
def test_a_dataset_that_minari_wrote_trains_by_id_or_path(command, source):
    episode = EpisodeBuffer(
        observations=np.zeros((3, 4), np.float32),
        actions=np.array([1, 1]),
        rewards=[1, 1],
        terminations=[False, True],
        truncations=[False, False],
    )
    minari.create_dataset_from_buffers("lab/pole-v2", [episode], gymnasium.make("CartPole-v1"))
    [data] = zoo.Dataset.read(source)
    assert (data.behavior, data.id, data.env) == ("lab/pole", 2, "CartPole-v1")
    assert data.log_probabilities is None
    run = command("train", "bc", "--data", source, "--steps=20", "--json")["run"]
    assert zoo.load(run).predict(np.zeros(4))[0] == 1


@pytest.mark.filterwarnings("ignore")
def test_minaris_dataset_brings_its_envs_arguments():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False, max_episode_steps=7)
    columns = {"rewards": [0], "terminations": [False], "truncations": [True]}
    episode = EpisodeBuffer(observations=np.array([0, 1]), actions=np.array([2]), **columns)
    minari.create_dataset_from_buffers("firm-v0", [episode], env)
    settings = zoo.train("bc", "FrozenLake-v1", data="firm-v0", dry_run=True)["env"]
    assert settings == {"is_slippery": False, "time_limit": 7}


@pytest.mark.slow
def test_the_truth_is_played_against_the_logged_opponent_unless_another_is_set(plug):
    plug(env={"bids": toys.Bidding})
    zoo_offline.collect("bids", "random", episodes=2, opponent="random", seed=0, out="data")
    assert zoo.Dataset.read("data")[0].env_settings["opponent"] == "random"
    zoo_offline.candidates("data", "bc", steps=2, out="grid")
    rank = partial(zoo_offline.ope, "data", "grid", truth=True, steps=2, episodes=2)
    assert rank(by="TIS")["ranked_by"] == "DM"
    with pytest.raises(zoo.ZooError, match="nobody"):
        rank(settings={"env.opponent": "nobody"})


def edit(folder, **changes):
    metadata = json.loads((folder / "metadata.json").read_text()) | changes
    (folder / "metadata.json").write_text(
        json.dumps({k: v for k, v in metadata.items() if v != ""})
    )


def poke(folder, name, value):
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        column = file[f"episode_1/{name}"]
        column.resize(2, axis=0) if value is None else column.__setitem__(1, value)


def swap(folder, link=None, **column):
    """Puts a link, or a column with these options, in place of one episode's rewards."""
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        del file["episode_1/rewards"]
        if link:
            file["episode_1/rewards"] = link(file)
        else:
            file.create_dataset("episode_1/rewards", dtype=float, **column)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (partial(poke, name="observations", value=np.nan), "observations hold NaN"),
        (partial(poke, name="rewards", value=np.inf), "rewards hold NaN or infinity"),
        (partial(poke, name="infos/log_probability", value=-np.inf), "log-probabilities hold"),
        (partial(poke, name="actions", value=2), "actions lie outside Discrete(2)"),
        (partial(poke, name="actions", value=None), "episode 1 has a column of 2 rows"),
        (partial(swap, shape=(10**12,), chunks=(8,)), "far more than it holds"),
        (partial(swap, shape=(8,), external=[("notes.txt", 0, 64)]), "stored in another file"),
        (partial(swap, link=lambda file: h5py.ExternalLink("other.hdf5", "/")), "is a link"),
        (partial(swap, link=lambda file: file["episode_0/rewards"]), "is a link"),
        (partial(edit, total_episodes=0), "is empty"),
        (partial(edit, total_episodes=4), "is damaged"),
        (partial(edit, data_format="arrow"), "format 'arrow', and zoo reads HDF5 alone"),
        (partial(edit, data_format="parquet"), "format 'parquet', and zoo reads HDF5 alone"),
        (partial(edit, zoo={"format": 2}), "newer zoo"),
        (lambda folder: (folder / "main_data.hdf5").write_bytes(b"\x89HDF"), "is damaged"),
        (lambda folder: (folder / "main_data.hdf5").unlink(), "is damaged"),
        (lambda folder: (folder / "metadata.json").write_text("{"), "is damaged"),
        (lambda folder: (folder / "metadata.json").unlink(), "is damaged"),
        (partial(poke, name="terminations", value=True), "goes on past its end"),
        (shutil.rmtree, "holds no dataset"),
    ],
)
def test_a_faulty_dataset_is_refused_before_any_training(command, folder, damage, message):
    damage(folder)
    assert message in command("train", "bc", "CartPole-v1", "--data=data", "--out=run", code=2)
    assert not Path("run").exists()


@pytest.mark.parametrize("side", [32, 2000])
def test_jpeg_images_open_unless_they_unpack_to_far_more_than_the_file(side):
    space = spaces.Dict(view=spaces.Box(0, 255, (32, 32, 3), np.uint8))
    storage = MinariStorage.new(Path("data").absolute(), space, spaces.Discrete(2))
    steps = {"actions": [0] * 9, "rewards": [0.0] * 9, "terminations": [False] * 9}
    images = {"view": np.zeros((10, 32, 32, 3), np.uint8)}
    storage.update_episodes([EpisodeBuffer(observations=images, truncations=[0] * 9, **steps)])
    Image.new("RGB", (side, side), "white").save(image := BytesIO(), "JPEG")
    with h5py.File("data/main_data.hdf5", "a") as file:
        del file["episode_0/observations/view"]
        rows = np.tile(np.frombuffer(image.getvalue(), np.uint8), (10, 1))
        file.create_dataset("episode_0/observations/view", data=rows, compression="gzip")
    if side == 32:
        assert (zoo.Dataset.read("data")[0].observations["view"] == 255).all()
    else:
        with pytest.raises(zoo.ZooError, match="far more than it holds"):
            zoo.Dataset.read("data")


def test_opening_a_dataset_imports_nothing_that_it_names(command, folder):
    spec = json.loads(gymnasium.spec("CartPole-v1").to_json()) | {"entry_point": "this:Env"}
    edit(folder, env_spec=json.dumps(spec | {"id": "this:Env"}), zoo="")
    command("candidates", "data", "--agent=bc", "--steps=1", "--out=c")
    assert "--import this" in command("ope", "data", "--candidates=c", "--truth", code=2)
    edit(folder, action_space="")
    assert "does not record its spaces" in command("train", "bc", "--data=data", code=2)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--weights=random", "no dataset is overwritten"),
        ("", "Say who plays"),
        ("--weights=cycle --weights=CYCLE", "comes up twice"),
        ("--weights=a2c-snake --weights=cycle --head=softmax:1", "needs logits"),
        ("--weights=cycle --human", "drop --weights"),
        ("--weights=cycle --datasets=0", "datasets cannot be"),
    ],
)
def test_collect_checks_everything_before_it_writes(command, folder, words, message):
    assert message in command(
        "collect", "snake", *words.split(), "--episodes=1", "--out=data", code=2
    )
    assert [path.name for path in Path("data").iterdir()] == ["random-v0"]


def test_without_the_extra_its_install_command_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    words = "collect", "snake", "--weights=cycle", "--episodes=1", "--out=data"
    assert ".[offline]" in command(*words, code=2)


@pytest.mark.slow
def test_datasets_with_other_spaces_are_not_joined():
    data = zoo.rollouts("CartPole-v1", "random", episodes=1)
    assert zoo.Dataset.join([data, replace(data, log_probabilities=None)]).log_probabilities is None
    with pytest.raises(zoo.ZooError, match=r"its observations are Box\(6,\), and not Box\(4,\)"):
        zoo.Dataset.join([data, zoo.rollouts("Acrobot-v1", "random", episodes=1)])


def test_play_at_the_keyboard_is_kept_up_to_the_quit_under_the_next_free_id(command, monkeypatch):
    update, keys = Window.update, []

    def typing(window):
        for key in keys.pop(0):
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key, mod=0))
        update(window)

    monkeypatch.setattr(Window, "update", typing)
    for _ in range(2):  # each N takes one step
        keys[:] = [[pygame.K_RIGHT, pygame.K_n, pygame.K_n, pygame.K_n, pygame.K_q]]
        command("collect", "keydoor", "--human", "--episodes=5", "--out=mine")
    first, second = zoo.Dataset.read("mine")
    assert (second.behavior, second.id, second.log_probabilities) == ("human", 1, None)
    assert first.observations[:, 1].tolist() == [2, 3, 4, 5]
    assert (first.actions.tolist(), first.terminations.any()) == ([1, 1, 1], False)
