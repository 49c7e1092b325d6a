from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics

import zoo
from runs import logged, mean, outcome, quick
from steered import SavedShop, Shop, shops

APART = {"run.eval_envs": 4, "run.episodes_per_point": 4, "agent.n_steps": 3}
KINDS = {
    "replayed": (Shop, {}),
    "wrapped": (Shop, {"env.wrappers": [RecordEpisodeStatistics], "env.frame_stack": 2}),
    "in workers": ("steered:Shop", {"run.workers": True}),
    "with snapshots": (SavedShop, {}),
    "with snapshots, in workers": ("steered:SavedShop", {"run.workers": True}),
}


def curriculum(row, run):
    """Change the price in mid-episode, by turns with an attribute and a method."""
    if row["kind"] == "update":
        rises = run.state["rises"] = run.state.get("rises", 0) + 1
        if rises % 2:
            run.set_attr("price", rises)
        else:
            run.call("raise_price", 0.25, times=2)
        row["metrics"]["price"] = run.get_attr("price")[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_curriculum_reaches_the_training_envs_and_resumes_exactly(stop_at, kind):
    env, settings = KINDS[kind]
    arguments = {"settings": APART | settings, "callback": curriculum}
    whole = quick("a2c", env, 240, "whole", **arguments)
    prices = [row["metrics"]["price"] for row in logged("whole", "update")]
    assert prices[:4] == [1, 1.5, 3, 3.5]
    assert logged("whole", "episodes")[-1]["metrics"]["return"] > 5 * prices[-4]
    assert mean(whole["score"]) == 5

    with stop_at(108):
        quick("a2c", env, 240, "broken", time="1h", **arguments)
    zoo.resume("broken", env=env, callback=curriculum, progress=False)
    assert outcome("broken") == outcome("whole")


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Shop, APART), (Shop, {}), (SavedShop, {}), (shops, {})],
    ids=["apart", "borrowed", "borrowed with snapshots", "a vector env"],
)
def test_what_was_set_holds_after_a_resume_with_no_callback(env, settings):
    def once(row, run):
        if not run.state:
            run.state["done"] = True
            run.set_attr("price", 2)
            run.call("raise_price", 1)

    settings = settings | {"run.episodes_per_point": 4}
    quick("a2c", env, 256, "run", settings=settings, callback=once)
    assert logged("run", "episodes")[-1]["metrics"]["return"] == 15
    resumed = zoo.resume("run", steps=512, env=env, progress=False)
    assert logged("run", "episodes")[-1]["metrics"]["return"] == 15
    assert mean(resumed["score"]) == 5


def test_reading_saving_and_evaluating_leave_the_training_as_it_was():
    seen = {}

    def look(row, run):
        run.policy.predict(np.zeros(2, np.float32), deterministic=False)
        run.policy.network.apply(lambda layer: getattr(layer, "reset_parameters", int)())
        seen["file"], seen["progress"] = run.save("live.safetensors"), run.progress
        seen["scores"] = mean(run.evaluate(2)), mean(run.evaluate(2, settings={"env.price": 7}))
        assert run.evaluate(1, settings={"env.price": 7})["eval_env"]["settings"] == {"price": 7}
        seen["data"] = run.get_attr("data")

    quick("a2c", Shop, 96, "watched", settings=APART, callback=look)
    quick("a2c", Shop, 96, "plain", settings=APART)
    assert outcome("watched") == outcome("plain")
    assert (seen["scores"], seen["progress"], seen["data"]) == ((5, 35), 1, ["train.csv"] * 4)
    assert seen["file"].read_bytes() == Path("plain/last.safetensors").read_bytes()


def test_a_callback_with_an_optional_second_argument_gets_the_row_alone():
    given = set()
    quick("a2c", Shop, 64, callback=lambda row, label="mine": given.add(label))
    assert given == {"mine"}
    quick("a2c", Shop, 64, callback=lambda row, run=None: given.add(type(run)))
    assert given == {"mine", zoo.LiveRun}


def test_state_that_cannot_be_stored_is_refused_at_its_first_row():
    rows = []

    def keep(row, run):
        run.state["seen"] = {rows.append(row)}

    with pytest.raises(zoo.ZooError, match=r"run\.state\.seen"):
        quick("a2c", Shop, 2048, callback=keep)
    assert len(rows) == 1


def test_a_game_and_a_built_in_env_can_be_reached():
    def lighter(row, run):
        run.set_attr("gravity", 0.0)
        assert run.get_attr("gravity") == [0] * 4

    with pytest.raises(zoo.ZooError, match=r"env\.vectorized=false"):
        quick("a2c", "CartPole-v1", 64, callback=lighter)
    quick("a2c", "CartPole-v1", 64, settings={"env.vectorized": False}, callback=lighter)

    cycles = []

    def shorter(row, run):
        run.set_attr("max_cycles", 2)
        cycles.append(row["metrics"].get("steps") if row["kind"] == "episodes" else None)

    settings = {"run.episodes_per_point": 2, "run.eval_envs": 2, "agent.n_steps": 4}
    quick("a2c", "mpe2.simple_adversary_v3:parallel_env", 512, settings=settings, callback=shorter)
    assert 2 in cycles


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda run: run.set_attr("prize", 2), "Did you mean 'price'"),
        (lambda run: run.get_attr("prize"), "Did you mean 'price'"),
        (lambda run: run.call("price"), "not a method"),
        (lambda run: run.set_attr("price", object()), "object"),
    ],
)
@pytest.mark.parametrize("workers", [False, True])
def test_a_mistake_is_named_and_the_run_can_be_resumed(change, cause, workers):
    settings = APART | {"run.workers": workers}
    with pytest.raises(zoo.ZooError, match=cause):
        quick("a2c", "steered:Shop", 96, "run", settings=settings, callback=lambda _, r: change(r))
    assert zoo.resume("run", imports="steered", progress=False)["status"] == "finished"


def test_a_strangers_run_with_calls_needs_trust(monkeypatch):
    quick("a2c", Shop, 48, "run", settings=APART, callback=curriculum)
    monkeypatch.setenv("ZOO_SEAL_KEY", "someone else")
    with pytest.raises(zoo.ZooError, match="trust-snapshots"):
        zoo.resume("run", imports="steered", steps=96)
    assert (
        zoo.resume("run", imports="steered", steps=96, trust_snapshots=True, progress=False)[
            "steps"
        ]
        == 96
    )
